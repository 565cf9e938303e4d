use super::*;

#[tokio::test]
async fn events_match_in_both_groups() {
    let mut events = Samples::of("v1", "Event", "events").await;
    let subject = json!({"kind": "ReplicaSet", "namespace": events.namespace.name()});
    let named = with(subject.clone(), json!({"name": "web", "fieldPath": "spec.containers{a}"}));
    let precisely = |seconds| ago(seconds).replace('Z', ".250000Z");
    let modern = json!({
        "involvedObject": named,
        "eventTime": precisely(2 * HOUR),
        "reportingComponent": "example.com/scaler",
        "reportingInstance": "scaler-1",
        "action": "Scale",
        "reason": "Scaled",
        "type": "Normal",
    });
    let series = json!({"count": 7, "lastObservedTime": precisely(4 * MINUTE)});
    events
        .add_all([
            json!({"involvedObject": subject}),
            json!({"involvedObject": subject, "source": {"host": "node-1"}, "lastTimestamp": ago(9)}),
            json!({"involvedObject": named, "source": {"component": "a"}, "firstTimestamp": ago(9)}),
            json!({
                "involvedObject": named,
                "type": "Warning",
                "reason": "BackOff",
                "message": "  Two\nlines, <b>é</b>\u{1b}[0m \n",
                "source": {"component": "kubelet", "host": "node-1"},
                "firstTimestamp": ago(3 * DAY),
                "lastTimestamp": ago(20 * MINUTE),
                "count": 12,
            }),
            modern.clone(),
            with(modern.clone(), json!({"source": {"component": "legacy"}})),
            with(modern, json!({"series": series, "count": 2, "lastTimestamp": ago(HOUR)})),
        ])
        .await;
    events.assert_same_table().await;
    events.assert_same_table_at("events.k8s.io/v1", None).await;
}
