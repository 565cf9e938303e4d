use super::*;

fn template(spec: Value) -> Value {
    let containers = json!({
        "initContainers": [{"name": "setup", "image": "setup"}],
        "containers": [{"name": "web", "image": "example.com/web:2"}, {"name": "log", "image": "log"}],
    });
    let labels = json!({"app": "web", "app.tier": "front", "zone": "b"});
    json!({"metadata": {"labels": labels}, "spec": with(containers, spec)})
}

/// One new workload with a plain selector, and one busy one with every kind of requirement.
fn workloads(spec: Value, status: Value) -> [Value; 2] {
    let selector = json!({
        "matchLabels": {"zone": "b", "app.tier": "front"},
        "matchExpressions": [
            {"key": "zone", "operator": "In", "values": ["c", "b", "a", "b"]},
            {"key": "track", "operator": "NotIn", "values": ["canary"]},
            {"key": "app", "operator": "Exists"},
            {"key": "app", "operator": "In", "values": ["web"]},
            {"key": "legacy", "operator": "DoesNotExist"},
        ],
    });
    let placed = template(json!({"nodeSelector": {"disk": "ssd", "disk.size": "large", "a": ""}}));
    [
        json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template(json!({}))}}),
        json!({"spec": with(json!({"selector": selector, "template": placed}), spec), "status": status}),
    ]
}

#[tokio::test]
async fn replicated_workloads_match() {
    let counts = json!({"replicas": 5, "readyReplicas": 3, "availableReplicas": 2});
    let rolling = with(counts.clone(), json!({"updatedReplicas": 4}));
    for (kind, plural, status) in [
        ("Deployment", "deployments", rolling.clone()),
        ("ReplicaSet", "replicasets", counts),
        ("StatefulSet", "statefulsets", rolling),
    ] {
        let mut samples = Samples::of("apps/v1", kind, plural).await;
        samples.add_all(workloads(json!({"replicas": 6}), status)).await;
        samples.add_all(workloads(json!({"replicas": 0}), json!({}))).await;
        samples.assert_same_table().await;
    }
}

#[tokio::test]
async fn daemon_sets_match() {
    let mut sets = Samples::of("apps/v1", "DaemonSet", "daemonsets").await;
    let status = json!({
        "desiredNumberScheduled": 6,
        "currentNumberScheduled": 5,
        "updatedNumberScheduled": 4,
        "numberReady": 3,
        "numberAvailable": 2,
    });
    sets.add_all(workloads(json!({}), status)).await;
    sets.assert_same_table().await;
}

fn job_spec(spec: Value) -> Value {
    with(json!({"template": template(json!({"restartPolicy": "Never"}))}), spec)
}

#[tokio::test]
async fn jobs_match() {
    let mut jobs = Samples::of("batch/v1", "Job", "jobs").await;
    let job = |spec, status| json!({"spec": job_spec(spec), "status": status});
    let reached = |types: &[&str]| {
        let conditions: Vec<_> = types.iter().map(|r#type| condition(r#type, "True")).collect();
        json!({"startTime": ago(5 * HOUR), "conditions": conditions})
    };
    let end = json!({"completionTime": ago(HOUR + 7 * MINUTE), "succeeded": 1});
    let complete = job(json!({}), with(reached(&["SuccessCriteriaMet", "Complete"]), end));
    jobs.add_all([
        job(json!({}), json!({})),
        job(json!({"parallelism": 3}), json!({"startTime": ago(200), "succeeded": 1})),
        job(json!({"parallelism": 1}), json!({"conditions": [condition("Suspended", "False")]})),
        job(json!({"completions": 5, "parallelism": 2}), json!({"succeeded": 2})),
        job(json!({"completions": 0}), json!({})),
        job(json!({"suspend": true}), reached(&["Suspended"])),
        job(json!({}), reached(&["FailureTarget"])),
        job(json!({}), reached(&["FailureTarget", "Failed"])),
        job(json!({}), reached(&["SuccessCriteriaMet"])),
        complete.clone(),
    ])
    .await;
    jobs.add_terminating(complete).await;
    jobs.add_terminating(job(json!({"suspend": true}), reached(&["Suspended"]))).await;
    let table = jobs.assert_same_table().await;
    table.assert_shows("Status", &["Running", "Suspended", "Failed", "Complete", "Terminating"]);
}

#[tokio::test]
async fn cron_jobs_match() {
    let mut jobs = Samples::of("batch/v1", "CronJob", "cronjobs").await;
    let spec = json!({"schedule": "*/5 * * * *", "jobTemplate": {"spec": job_spec(json!({}))}});
    jobs.add_all([
        json!({"spec": spec}),
        json!({
            "spec": with(spec, json!({"suspend": true, "timeZone": "Etc/UTC"})),
            "status": {"lastScheduleTime": ago(3 * DAY), "active": [{"name": "a"}, {"name": "b"}]},
        }),
    ])
    .await;
    jobs.assert_same_table().await;
}
