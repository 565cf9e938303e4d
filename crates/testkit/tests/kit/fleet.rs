//! The simulated fleet, as kube's client sees it. The benchmark's Go peer covers protobuf.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use testkit::{
    corpus::{Corpus, Item},
    fleet::{FIRST_VERSION, Fleet, Kind, Record},
};

async fn start(items: &[Item]) -> (Fleet, Api<Pod>) {
    let records = Arc::new(items.iter().map(Record::new).collect());
    let fleet = Fleet::start([[(Kind::Pod, records)].into()]).await.expect("start a fleet");
    let api = Api::all(fleet.members()[0].kubeconfig().client());
    (fleet, api)
}

#[tokio::test]
async fn pages_add_up_to_the_collection() {
    let items = Corpus::new(1).workloads(3).pods(25);
    let (_fleet, api) = start(&items).await;
    let (mut params, mut names) = (ListParams::default().limit(10), Vec::new());
    for last in [false, false, true] {
        let page = api.list(&params).await.unwrap();
        names.extend(page.iter().map(Pod::name_any));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        assert_eq!(params.continue_token.is_none(), last);
    }
    assert_eq!(names, Vec::from_iter(items.iter().map(Item::name)));
}

#[tokio::test]
async fn a_streaming_list_goes_on_as_a_watch_until_it_expires() {
    let items = Corpus::new(1).pods(2);
    let (fleet, api) = start(&items).await;
    let events = api.watch(&WatchParams::streaming_lists(), "0").await.unwrap().boxed();

    let pods = fleet.members()[0].collection(Kind::Pod);
    pods.update(1, Record::new(&items[1].next_version(FIRST_VERSION + 1))).await;
    pods.expire(pods.records(), FIRST_VERSION + 2);

    use WatchEvent::{Added, Bookmark, Error, Modified};
    let events: Vec<_> = events.try_collect().await.unwrap();
    let [Added(_), Added(_), Bookmark(_), Modified(pod), Error(status)] = &events[..] else {
        panic!("{events:?}");
    };
    assert_eq!((pod.name_any().as_str(), status.code), (items[1].name(), 410));
}
