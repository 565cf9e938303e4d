use fastrand::Rng;

use super::*;

fn container(name: &str) -> Value {
    json!({"name": name, "image": "example.com/app:1"})
}

fn sidecar(name: &str) -> Value {
    with(container(name), json!({"restartPolicy": "Always"}))
}

/// A pod with the containers `a` and `b`, and whatever else `spec` adds.
fn pod(spec: Value, status: Value) -> Value {
    let containers = json!({"containers": [container("a"), container("b")]});
    json!({"spec": with(containers, spec), "status": status})
}

fn running(name: &str) -> Value {
    json!({"name": name, "ready": true, "started": true, "state": {"running": {}}})
}

fn waiting(name: &str, reason: &str) -> Value {
    json!({"name": name, "state": {"waiting": {"reason": reason}}})
}

fn ended(name: &str, reason: &str, exit_code: i32, signal: i32) -> Value {
    let end = json!({"reason": reason, "exitCode": exit_code, "signal": signal});
    json!({"name": name, "state": {"terminated": end}})
}

fn restarted(status: Value, count: i32, seconds_ago: i64) -> Value {
    let end = json!({"exitCode": 1, "finishedAt": ago(seconds_ago)});
    with(status, json!({"restartCount": count, "lastState": {"terminated": end}}))
}

fn started(phase: &str, a: Value, b: Value) -> Value {
    pod(json!({}), json!({"phase": phase, "containerStatuses": [a, b]}))
}

fn initialising(first: Value, second: Value) -> Value {
    pod(
        json!({"initContainers": [sidecar("proxy"), container("setup")]}),
        json!({"initContainerStatuses": [first, second]}),
    )
}

#[tokio::test]
async fn pods_match_at_each_stage_of_their_life() {
    let mut pods = Samples::of("v1", "Pod", "pods").await;
    let completed = |name| ended(name, "Completed", 0, 0);
    let gates = json!([{"conditionType": "example.com/a"}, {"conditionType": "example.com/b"}]);
    pods.add_all([
        pod(json!({}), json!({})),
        pod(json!({}), json!({"nominatedNodeName": "node-2"})),
        pod(json!({"schedulingGates": [{"name": "quota"}]}), json!({})),
        initialising(waiting("proxy", "PodInitializing"), waiting("setup", "PodInitializing")),
        initialising(running("proxy"), running("setup")),
        initialising(running("proxy"), restarted(waiting("setup", "CrashLoopBackOff"), 4, 200)),
        initialising(restarted(running("proxy"), 1, HOUR), ended("setup", "", 3, 0)),
        initialising(running("proxy"), ended("setup", "", 137, 9)),
        initialising(running("proxy"), completed("setup")),
        started("Pending", waiting("a", "ContainerCreating"), waiting("b", "ErrImagePull")),
        started("Running", running("a"), restarted(waiting("b", "CrashLoopBackOff"), 9, 30)),
        started("Running", restarted(running("a"), 2, DAY), ended("b", "OOMKilled", 137, 0)),
        started("Running", completed("a"), running("b")),
        started("Succeeded", completed("a"), completed("b")),
        started("Failed", completed("a"), ended("b", "Error", 1, 0)),
        started("Failed", ended("a", "Error", 1, 0), completed("b")),
        pod(json!({}), json!({"phase": "Failed", "reason": "Evicted"})),
        pod(
            json!({"nodeName": "node-1", "readinessGates": gates}),
            json!({
                "phase": "Running",
                "podIPs": [{"ip": "fd00::7"}, {"ip": "10.1.0.7"}],
                "conditions": [
                    condition("example.com/a", "True"),
                    condition("example.com/b", "False"),
                ],
                "containerStatuses": [running("a"), running("b")],
            }),
        ),
    ])
    .await;
    pods.add_terminating(started("Running", running("a"), running("b"))).await;
    pods.add_terminating(started("Succeeded", completed("a"), completed("b"))).await;
    pods.add_terminating(pod(json!({}), json!({"phase": "Running", "reason": "NodeLost"}))).await;

    let table = pods.assert_same_table().await;
    table.assert_shows("Status", &["Pending", "SchedulingGated", "Init:0/2", "Init:1/2"]);
    table.assert_shows("Status", &["Init:CrashLoopBackOff", "Init:ExitCode:3", "Init:Signal:9"]);
    table.assert_shows("Status", &["Running", "CrashLoopBackOff", "OOMKilled", "NotReady"]);
    table.assert_shows("Status", &["Completed", "Error", "Evicted", "Terminating", "Unknown"]);
    table.assert_shows("IP", &["fd00::7"]);
    table.assert_shows("Readiness Gates", &["1/2"]);
}

fn any_status(rng: &mut Rng, name: &str) -> Value {
    let status = match rng.u8(..12) {
        0..3 => running(name),
        3..6 => ended(name, "Completed", 0, 0),
        6 => ended(name, "Error", 1, 0),
        7 => ended(name, "", rng.i32(0..2), rng.i32(0..2) * 9),
        8 => waiting(name, "PodInitializing"),
        9 => waiting(name, "CrashLoopBackOff"),
        10 => waiting(name, ""),
        _ => json!({"name": name}),
    };
    let status = with(status, json!({"ready": rng.u8(..4) > 0, "started": rng.bool()}));
    match rng.u8(..3) {
        0 => restarted(status, rng.i32(0..4), rng.i64(0..3 * HOUR)),
        1 => with(status, json!({"restartCount": rng.i32(0..4)})),
        _ => status,
    }
}

fn any_pod(rng: &mut Rng) -> Value {
    let names = &["x", "y", "z"][..rng.usize(..=3)];
    let init: Vec<_> =
        names.iter().map(|name| if rng.bool() { sidecar(name) } else { container(name) }).collect();
    let conditions = ["Initialized", "Ready"]
        .map(|r#type| condition(r#type, if rng.bool() { "True" } else { "False" }));
    let status = json!({
        "phase": rng.choice(["Pending", "Running", "Succeeded", "Failed", "Unknown"]),
        "reason": rng.choice(["", "", "", "Evicted", "NodeLost"]),
        "conditions": conditions,
        "initContainerStatuses": Vec::from_iter(names.iter().map(|name| any_status(rng, name))),
        "containerStatuses": (["a", "b"].map(|name| any_status(rng, name))),
    });
    pod(json!({"initContainers": init}), status)
}

#[tokio::test]
async fn pods_match_in_random_states() {
    let mut pods = Samples::of("v1", "Pod", "pods").await;
    let mut rng = Rng::with_seed(1);
    pods.add_all((0..150).map(|_| any_pod(&mut rng))).await;
    for _ in 0..15 {
        pods.add_terminating(any_pod(&mut rng)).await;
    }
    pods.assert_same_table().await;
}
