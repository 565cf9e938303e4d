//! The memory of the process, as the system counts it.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use testkit::eventually;

use crate::members::Members;

const OBJECTS: usize = 64;
/// Random, so that packing cannot shrink them.
const OBJECT_BYTES: usize = 600_000;

fn resident_bytes(process: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    size.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
}

#[tokio::test]
async fn a_quiet_process_gives_back_the_memory_of_deleted_objects() {
    let members = Members::new().await;
    let mut watch = members.program(&["watch", "cm"]).spawn();
    watch.logged(&["synced"]).await;
    let process = watch.id();
    let (before, all) = (resident_bytes(process), OBJECTS * OBJECT_BYTES);

    let mut noise = vec![0; OBJECT_BYTES];
    for number in 0..OBJECTS {
        getrandom::fill(&mut noise).unwrap();
        let object = members.namespace.config_map(&format!("n{number}"), &STANDARD.encode(&noise));
        members.eu.create(object).await;
    }
    watch.printed(&["ADDED", &format!("n{}", OBJECTS - 1)]).await;
    assert!(resident_bytes(process) > before + all);

    // One request deletes them all, and after it nothing happens that would prompt the allocator.
    members
        .eu
        .kubectl()
        .run([
            "delete",
            "--raw",
            &format!("/api/v1/namespaces/{}/configmaps", members.namespace.name()),
        ])
        .await;
    let resident = || async { resident_bytes(process) };
    eventually("the memory to be returned", resident, |bytes| *bytes < before + all / 3).await;
}
