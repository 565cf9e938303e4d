use fastrand::Rng;
use k8s_openapi::api::core::v1::Secret;
use kube::core::ApiResource;
use testkit::corpus::Corpus;

use super::*;
use crate::{
    Object, ResourceInfo,
    object::{Packer, fixtures::pods},
};

/// Makes objects that share a long random text: only a dictionary that has it can shrink them.
struct Family {
    shared: String,
    random: Rng,
}

impl Family {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self { shared: (0..2000).map(|_| random.alphanumeric()).collect(), random }
    }

    fn pack(&mut self, packer: &mut Packer, count: usize) -> Vec<Object> {
        let objects = (0..count).map(|_| {
            let (name, shared) = (self.random.u128(..), &self.shared);
            let json = format!(r#"{{"metadata":{{"name":"{name:x}"}},"data":"{shared}"}}"#);
            packer.pack_json(json.as_bytes()).unwrap()
        });
        objects.collect()
    }

    /// Packs objects as a list does.
    async fn list(&mut self, packer: &mut Packer, count: usize) -> Vec<Object> {
        let objects = self.pack(packer, count);
        packer.settle().await;
        repacked(packer, objects)
    }
}

fn packer(pool: &Arc<DictionaryPool>, cluster: &str) -> Packer {
    Packer::new(pool, cluster.into(), pods(), Projection::default())
}

fn repacked(packer: &Packer, objects: Vec<Object>) -> Vec<Object> {
    objects.into_iter().inspect(|object| _ = packer.repack(object)).collect()
}

fn dictionary(object: &Object) -> Option<Weak<Dictionary>> {
    object.header().template.packed(|packed| packed.dictionary.map(Arc::downgrade))
}

fn is_small(object: &Object) -> bool {
    object.packed_bytes() < 400
}

// Paused time stands still while training runs, so a slow machine cannot make `settle` give up.

#[tokio::test(start_paused = true)]
async fn repacking_shrinks_an_object_and_changes_nothing_else() {
    let mut packer = packer(&Arc::default(), "eu-1");
    let objects = Family::new(1).pack(&mut packer, 1000);
    packer.settle().await;
    let (object, json) = (&objects[0], objects[0].json());
    assert!(!is_small(object) && packer.repack(object) && is_small(object));
    assert_eq!(object.json(), json);
    assert!(!packer.repack(object));
}

#[tokio::test(start_paused = true)]
async fn clusters_too_small_for_a_dictionary_earn_one_together() {
    let (pool, mut family) = (Arc::default(), Family::new(1));
    let mut packers = Vec::from_iter((0..20).map(|n| packer(&pool, &format!("eu-{n}"))));
    let mut lists = Vec::new();
    for packer in &mut packers {
        lists.push(family.list(packer, 50).await);
    }
    assert!(dictionary(&lists[0][0]).is_none());

    let (first, last) = (family.pack(&mut packers[0], 1), family.pack(&mut packers[19], 1));
    assert!(is_small(&first[0]) && is_small(&last[0]));
    assert!(dictionary(&first[0]).unwrap().ptr_eq(&dictionary(&last[0]).unwrap()));
    assert_eq!((first[0].cluster(), last[0].cluster()), ("eu-0", "eu-19"));

    let other_projection = Projection::default().keep_managed_fields();
    for mut stranger in [
        packer(&Arc::default(), "eu-0"),
        Packer::new(&pool, "eu-0".into(), pods(), other_projection),
    ] {
        assert!(dictionary(&family.pack(&mut stranger, 1)[0]).is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_objects_that_change_often_get_no_dictionary() {
    let (mut packer, mut family) = (packer(&Arc::default(), "eu-1"), Family::new(1));
    for _ in 0..50 {
        assert!(family.list(&mut packer, 40).await.iter().all(|o| dictionary(o).is_none()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_sorted_list_is_packed_as_well_as_its_start() {
    let mut packer = packer(&Arc::default(), "eu-1");
    let objects = Vec::from_iter((0..4).flat_map(|seed| Family::new(seed).pack(&mut packer, 1000)));
    packer.settle().await;
    assert!(repacked(&packer, objects).iter().all(is_small));
}

#[tokio::test(start_paused = true)]
async fn replicas_of_very_few_workloads_get_a_good_dictionary() {
    let mut packer = packer(&Arc::default(), "eu-1");
    let pods = Corpus::new(1).workloads(27).pods(5000);
    // Under names that show no kinship, and without owners, each is compressed whole.
    let objects = pods[..256].iter().zip(0..).map(|(pod, number)| {
        let json = pod.json().replacen(pod.name(), &format!("pod{number}"), 1);
        let json = json.replacen("ownerReferences", "otherReferences", 1);
        packer.pack_json(json.as_bytes()).unwrap()
    });
    let objects = Vec::from_iter(objects);
    packer.settle().await;
    let objects = repacked(&packer, objects);
    let packed = objects.iter().map(|o| o.header().template.packed(|packed| packed.bytes.len()));
    let mean = packed.sum::<usize>() / objects.len();
    assert!(mean < 600, "{mean} bytes");
}

#[tokio::test(start_paused = true)]
async fn drift_brings_a_new_dictionary_and_the_old_one_goes_with_its_objects() {
    let pool = Arc::default();
    let mut packer = packer(&pool, "eu-1");
    let mut objects = Family::new(1).list(&mut packer, 1000).await;
    let (straggler, mut family) = (objects[0].clone(), Family::new(2));
    let (old, json) = (dictionary(&straggler).unwrap(), straggler.json());

    // Updates replace the objects one by one, so their number gives no reason to train.
    for _ in 0..3 {
        for object in &mut objects {
            *object = family.pack(&mut packer, 1).remove(0);
        }
        // This waits for any training to end.
        drop(pool.training_permit.acquire().await);
    }
    assert!(is_small(&family.pack(&mut packer, 1)[0]));
    objects.clear();
    assert_eq!(straggler.json(), json);
    drop(straggler);
    assert_eq!(old.strong_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn live_dictionaries_are_capped_until_one_is_freed() {
    let (mut packer, mut held) = (packer(&Arc::default(), "eu-1"), Vec::new());
    for seed in 0..MAX_LIVE_DICTIONARIES as u64 + 2 {
        held.push(Family::new(seed).list(&mut packer, 1100).await.pop().unwrap());
    }
    let mut live = Vec::from_iter(held.iter().map(|o| dictionary(o).unwrap().as_ptr()));
    live.dedup();
    assert_eq!(live.len(), MAX_LIVE_DICTIONARIES);
    assert!(!is_small(held.last().unwrap()));

    held.clear();
    assert!(Family::new(99).list(&mut packer, 1100).await.iter().all(is_small));
}

#[tokio::test(start_paused = true)]
async fn secrets_never_get_a_dictionary() {
    let pool = Arc::default();
    let secrets = ResourceInfo::plain(&ApiResource::erase::<Secret>(&()), true);
    let mut packer = Packer::new(&pool, "eu-1".into(), secrets, Projection::default());
    let objects = Family::new(1).list(&mut packer, 1000).await;
    assert!(objects.iter().all(|object| dictionary(object).is_none()));
    assert!(pool.sets.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_pool_keeps_no_dictionary_alive() {
    let pool = Arc::default();
    let mut packer = packer(&pool, "eu-1");
    let object = Family::new(1).list(&mut packer, 1000).await.remove(0);
    let (dictionary, json) = (dictionary(&object).unwrap(), object.json());
    drop(packer);
    assert_eq!(std::thread::spawn(move || object.json()).join().unwrap(), json);
    assert_eq!(dictionary.strong_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_list_does_not_wait_for_ever_for_its_turn_to_train() {
    let pool = Arc::<DictionaryPool>::default();
    let _busy = pool.training_permit.acquire().await.unwrap();
    let objects = Family::new(1).list(&mut packer(&pool, "eu-1"), 1000).await;
    assert!(objects.iter().all(|object| dictionary(object).is_none()));
}

#[test]
fn packing_needs_no_runtime() {
    let objects = Family::new(1).pack(&mut packer(&Arc::default(), "eu-1"), 1000);
    assert!(objects.iter().all(|object| dictionary(object).is_none()));
}
