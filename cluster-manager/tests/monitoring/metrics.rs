//! `/metrics`, and the alerts and dashboard that rest on it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use testkit::{Kubeconfig, Port, eventually};

use crate::{
    members::Members,
    server::{Server, sample},
};

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/monitoring").join(name)
}

fn promtool(args: &[&str], file: Option<&Path>, input: impl Into<Stdio>) {
    let promtool = testkit::tools::promtool().unwrap();
    let output = Command::new(promtool).args(args).args(file).stdin(input).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

/// The metrics that some text names.
fn named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("fleetwatch_") || word.starts_with("process_")).collect()
}

#[tokio::test]
async fn metrics_follow_a_member_from_its_sync_to_its_leaving() {
    let members = Members::new().await;
    let (relay, kubeconfig) = members.us.relay();
    members.join("us-east", &kubeconfig);
    members.us.apply(members.namespace.pod("web", json!({}))).await;
    let server = Server::ready(members.serve("po,pods")).await;
    let scrape = || async { server.admin("/metrics").await.1 };
    let of = |name, more| {
        format!(r#"fleetwatch_cache_{name}{{cluster="us-east",resource="pods"{more}}}"#)
    };

    members.kubectl().output(["get", "--raw=/version", "--token=wrong"]).await;
    let metrics = scrape().await;
    assert_eq!(sample(&metrics, "fleetwatch_members"), Some(2), "{metrics}");
    assert_eq!(sample(&metrics, r#"fleetwatch_gateway_refusals_total{reason="denied"}"#), Some(1));
    let requests = |verb| {
        format!(
            r#"fleetwatch_gateway_request_duration_seconds_count{{verb="{verb}",view="fleet"}}"#
        )
    };
    assert_eq!(["get", "list"].map(|verb| sample(&metrics, &requests(verb))), [Some(1), Some(0)]);
    assert_eq!(sample(&metrics, &of("objects", "")), Some(1));
    assert_eq!(sample(&metrics, &of("events_total", "")), Some(1));
    assert_eq!(sample(&metrics, &of("state", r#",state="Synced""#)), Some(1));
    assert!(sample(&metrics, &of("packed_bytes", "")) > Some(100));

    relay.refuse();
    let is_stale = |metrics: &String| sample(metrics, &of("stale_seconds", "")) > Some(0);
    let metrics = eventually("staleness", scrape, is_stale).await;
    assert_eq!(sample(&metrics, &of("state", r#",state="Synced""#)), Some(0));
    assert_eq!(sample(&metrics, &of("failure", r#",reason="Unreachable""#)), Some(1));
    assert!(sample(&metrics, &of("errors_total", "")) > Some(0));
    let file = members.scratch.write("metrics", metrics).unwrap();
    promtool(&["check", "metrics"], None, File::open(file).unwrap());

    members.leave("us-east");
    let metrics = eventually("its series to go", scrape, |text| !text.contains("us-east")).await;
    assert_eq!(sample(&metrics, r#"fleetwatch_member_ready{cluster="eu"}"#), Some(1));
}

#[test]
fn the_alerts_pass_their_tests_and_each_has_one() {
    promtool(&["check", "rules"], Some(&shipped("alerts.yaml")), Stdio::null());
    promtool(&["test", "rules"], Some(&shipped("alerts.test.yaml")), Stdio::null());
    let tests = fs::read_to_string(shipped("alerts.test.yaml")).unwrap();
    for line in fs::read_to_string(shipped("alerts.yaml")).unwrap().lines() {
        if let Some(alert) = line.trim().strip_prefix("- alert: ") {
            assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert} has no test");
        }
    }
}

#[tokio::test]
async fn the_alerts_the_dashboard_and_the_manual_name_real_metrics() {
    let (members, closed) = (Members::new().await, Port::reserve().unwrap());
    members.join("dead", &Kubeconfig::new("dead", &format!("http://{}", closed.address())));
    let metrics = Server::ready(members.serve("cm")).await.admin("/metrics").await.1;
    let real = named_in(&metrics);
    let read = |name| fs::read_to_string(shipped(name)).unwrap();
    for name in ["alerts.yaml", "alerts.test.yaml", "dashboard.json"] {
        let text = read(name);
        assert_eq!(&named_in(&text) - &real, BTreeSet::new(), "in {name}");
    }
    assert_eq!(named_in(&read("../../docs/reference/monitoring.md")), real);

    // As recording rules, the dashboard's queries go through Prometheus' own parser.
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let rule = |(at, query): (usize, &Value)| {
        let expr = query["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({"record": format!("query_{at}"), "expr": expr})
    };
    let rules: Vec<_> = queries.enumerate().map(rule).collect();
    assert!(!rules.is_empty());
    let rules = json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string();
    let file = members.scratch.write("rules.yaml", rules).unwrap();
    promtool(&["check", "rules"], Some(&file), Stdio::null());
}
