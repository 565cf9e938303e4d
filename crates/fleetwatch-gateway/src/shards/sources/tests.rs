use tokio::time::advance;

use super::*;

struct Bench {
    sources: Sources,
    resource: ResourceKey,
    peers: [PeerId; 3],
}

impl Bench {
    fn new() -> Self {
        let resource = ResourceKey::new(fleetwatch::GroupResource::new("", "pods"), "v1");
        Self {
            sources: Sources::new(PeerId::random()),
            resource,
            peers: [(); 3].map(|()| PeerId::random()),
        }
    }

    /// Each copy is a peer's index, its grade, and the version that it has reached.
    fn choose(&self, copies: &[(usize, Freshness, u64)]) -> (Option<usize>, u64) {
        let candidate = |&(peer, freshness, version): &(usize, Freshness, u64)| Candidate {
            peer: self.peers[peer],
            freshness,
            progress: Progress { newest_change: version, complete_to: version },
        };
        let member = "eu-1".into();
        let members = [(&member, true, copies.iter().map(candidate).collect())];
        let (choices, epoch, _) = self.sources.choose(&self.resource, members.into_iter());
        (self.peers.iter().position(|peer| choices == [Choice::From(*peer)]), epoch)
    }

    fn watch(&self, members: Members, epoch: u64) -> Option<SourceWatch> {
        self.sources.watch(&self.resource, members, self.peers[..2].into(), epoch, |_| true)
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_takes_over_only_once_it_has_reached_what_was_served() {
    let bench = Bench::new();
    let (_, epoch) = bench.choose(&[(0, Freshness::Current, 10)]);
    let mut watch = bench.watch(Members::default(), epoch).unwrap();
    assert_eq!(watch.classify("eu-1", bench.peers[0], 20), Disposition::Deliver);
    assert_eq!(bench.choose(&[(0, Freshness::Stale, 20), (1, Freshness::Current, 19)]).0, Some(0));
    assert_eq!(bench.choose(&[(1, Freshness::Current, 19)]).0, None);
    assert_eq!(bench.choose(&[(1, Freshness::Current, 20)]).0, Some(1));
}

#[tokio::test(start_paused = true)]
async fn after_a_restore_of_etcd_a_synced_copy_is_read_in_the_end_but_a_stale_one_never() {
    let bench = Bench::new();
    bench.choose(&[(0, Freshness::Current, 100)]);
    assert_eq!(bench.choose(&[(1, Freshness::Current, 5)]).0, None);
    advance(CATCH_UP_TIME).await;
    assert_eq!(bench.choose(&[(1, Freshness::Stale, 5)]).0, None);
    assert_eq!(bench.choose(&[(1, Freshness::Current, 5)]).0, Some(1));
    assert_eq!(bench.choose(&[(2, Freshness::Current, 5)]).0, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_new_source_breaks_only_the_watches_of_that_member() {
    let bench = Bench::new();
    let (_, epoch) = bench.choose(&[(0, Freshness::Current, 1)]);
    assert_eq!(
        bench.choose(&[(0, Freshness::Current, 1), (1, Freshness::Current, 2)]),
        (Some(0), epoch)
    );
    let mut watch = bench.watch(Members::default(), epoch).unwrap();
    assert_eq!(watch.classify("eu-1", bench.peers[1], 2), Disposition::Skip);

    bench.choose(&[(1, Freshness::Current, 2)]);
    assert_eq!(watch.classify("eu-1", bench.peers[1], 3), Disposition::Expire);
    assert!(bench.watch(Members::default(), epoch).is_none());
    assert!(bench.watch(Members::one_or_all(Some("us-1")), epoch).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_new_member_joins_an_open_watch_unless_it_is_in_a_replica_that_the_watch_lacks() {
    let bench = Bench::new();
    let mut watch = bench.watch(Members::default(), 0).unwrap();
    assert_eq!(watch.classify("us-1", bench.peers[1], 1), Disposition::Deliver);
    assert_eq!(watch.classify("us-1", bench.peers[0], 1), Disposition::Skip);
    bench.choose(&[(2, Freshness::Current, 1)]);
    assert!(!watch.is_unbroken());
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_behind_ends_no_watch_until_it_may_have_caught_up() {
    for (freshness, waited) in
        [(Freshness::Stale, Duration::ZERO), (Freshness::Current, RETRY_TIME)]
    {
        let bench = Bench::new();
        bench.choose(&[(0, Freshness::Current, 10)]);
        let (source, epoch) = bench.choose(&[(1, freshness, 9)]);
        assert_eq!(source, None);
        let mut watch = bench.watch(Members::default(), epoch).unwrap();
        let table = bench.sources.table(&bench.resource);
        table.lock().review(&"eu-1".into(), &[(freshness, bench.peers[1])], false);
        assert!(watch.is_unbroken());
        advance(waited).await;
        table.lock().review(&"eu-1".into(), &[(Freshness::Current, bench.peers[1])], false);
        assert!(!watch.is_unbroken());
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_this_replica_has_yet_to_hear_of_is_not_taken_for_one_that_has_left() {
    let (bench, member) = (Bench::new(), Arc::from("eu-1"));
    let choose = |is_in_registry, peer: usize| {
        let (peer, freshness, progress) =
            (bench.peers[peer], Freshness::Current, Progress::default());
        let members = [(&member, is_in_registry, vec![Candidate { peer, freshness, progress }])];
        bench.sources.choose(&bench.resource, members.into_iter()).0[0]
    };
    assert_eq!(choose(false, 0), Choice::From(bench.peers[0]));
    assert_eq!(choose(false, 1), Choice::From(bench.peers[1]));
    assert_eq!(choose(true, 1), Choice::From(bench.peers[1]));
    assert_eq!(choose(false, 2), Choice::Gone);
}
