use fleetwatch_hub::WatchTargetSpec;
use serde_json::{Value, json};

use super::*;

fn catalog(resources: &[(&str, &[&str], bool)]) -> Catalog {
    let served = resources.iter().map(|&(name, versions, namespaced)| {
        let versions = versions.iter().map(|&version| version.to_owned()).collect();
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        (GroupResource::new(group, plural), Served { versions, namespaced })
    });
    Catalog::default().followed_by(served.collect(), Gaps::In(BTreeSet::new()))
}

fn info() -> MemberInfo {
    let catalog = catalog(&[
        ("pods", &["v1"], true),
        ("nodes", &["v1"], false),
        ("secrets", &["v1"], true),
        ("events", &["v1"], true),
        ("events.events.k8s.io", &["v1"], true),
        ("widgets.example.com", &["v2", "v1"], true),
    ]);
    let labels = [("region".to_owned(), "eu".to_owned())].into();
    MemberInfo { name: "eu-1".into(), labels, catalog, ..MemberInfo::default() }
}

/// The targets are named `t0`, `t1` and so on. Each is a spec, or else its only rule.
fn targets(specs: &[Value], policy: &Policy) -> Vec<Target> {
    let parse = |(at, spec): (usize, &Value)| {
        let whole = spec.get("resources").map_or(json!({"resources": [spec]}), |_| spec.clone());
        let spec: WatchTargetSpec = serde_json::from_value(whole).unwrap();
        Target::new(&format!("t{at}"), &spec, policy)
    };
    specs.iter().enumerate().map(parse).collect()
}

fn plan_in(info: &MemberInfo, specs: &[Value]) -> Plan {
    plan(info, &targets(specs, &Policy::default()), &WildcardMatches::default(), &Policy::default())
}

fn watches(plan: &Plan) -> Vec<String> {
    plan.watches.iter().map(Watch::to_string).collect()
}

fn conflicts(plan: &Plan) -> Vec<&str> {
    let losers = plan.parts.iter().filter(|(_, part)| part.conflict.is_some());
    losers.map(|(name, _)| name.as_str()).collect()
}

fn pods(namespaces: &[&str], selector: &str) -> Value {
    json!({"resource": "pods", "namespaces": namespaces, "labelSelector": selector})
}

#[test]
fn namespaces_are_united() {
    let plan = plan_in(&info(), &[pods(&["a", "b"], ""), pods(&["b", "c"], "")]);
    assert_eq!(watches(&plan), ["pods in a", "pods in b", "pods in c"]);
    let plan = plan_in(&info(), &[pods(&["a"], "x,y=1"), pods(&[], "y==1, x")]);
    assert_eq!(watches(&plan), ["pods with x,y=1"]);
    assert!(conflicts(&plan).is_empty());
}

#[test]
fn the_widest_projection_wins_in_every_namespace() {
    let specs = [
        json!({"resource": "pods", "namespaces": ["a"], "metadataOnly": true}),
        json!({"resource": "pods", "namespaces": ["b"], "dropFields": ["/spec", "/status/x"]}),
        json!({"resource": "pods", "namespaces": ["c"], "dropFields": ["/status"]}),
    ];
    let plan = plan_in(&info(), &specs);
    assert_eq!(plan.watches.len(), 3);
    for watch in &plan.watches {
        assert!(!watch.projection().is_metadata_only());
        assert_eq!(watch.projection().dropped_fields().collect::<Vec<_>>(), ["/status/x"]);
    }
}

#[test]
fn the_older_selector_wins_only_in_the_shared_namespace() {
    let plan = plan_in(&info(), &[pods(&["a", "b"], "old"), pods(&["b", "c"], "new")]);
    assert_eq!(watches(&plan), ["pods in a with old", "pods in b with old", "pods in c with new"]);
    assert_eq!(conflicts(&plan), ["t1"]);
    let message = plan.parts["t1"].conflict.as_ref().unwrap().message();
    assert!(message.contains("WatchTarget t0") && message.contains("namespace b"), "{message}");
}

#[test]
fn a_newer_target_for_all_namespaces_gets_the_rest() {
    let plan = plan_in(&info(), &[pods(&["a"], "old"), pods(&[], "new")]);
    assert_eq!(watches(&plan), ["pods with new where metadata.namespace!=a", "pods in a with old"]);
    assert_eq!(conflicts(&plan), ["t1"]);
}

#[test]
fn a_target_that_loses_everywhere_changes_nothing() {
    let older = [json!({"resource": "pods", "labelSelector": "old", "metadataOnly": true})];
    let plan = plan_in(&info(), &[older[0].clone(), pods(&["a"], "new"), pods(&[], "")]);
    assert_eq!(plan.watches, plan_in(&info(), &older).watches);
    assert_eq!(conflicts(&plan), ["t1", "t2"]);
}

#[test]
fn versions_conflict_only_if_they_resolve_differently() {
    let widgets = |version, namespace| json!({"group": "example.com", "resource": "widgets", "version": version, "namespaces": [namespace]});
    let specs = [widgets("", "a"), widgets("v2", "b"), widgets("v1", "c")];
    let plan = plan_in(&info(), &specs);
    assert_eq!(watches(&plan), ["widgets.example.com in a", "widgets.example.com in b"]);
    assert_eq!(conflicts(&plan), ["t2"]);
    let plan = plan_in(&info(), &[widgets("v1", "a"), widgets("", "b")]);
    assert_eq!(watches(&plan), ["widgets.v1.example.com in a"]);
    assert_eq!(conflicts(&plan), ["t1"]);
}

#[test]
fn a_cluster_scoped_resource_has_one_cache_whatever_namespaces_are_named() {
    let nodes =
        |at, selector| json!({"resource": "nodes", "namespaces": [at], "labelSelector": selector});
    let plan = plan_in(&info(), &[nodes("a", "old"), nodes("b", "new")]);
    assert_eq!(watches(&plan), ["nodes with old"]);
    assert_eq!(conflicts(&plan), ["t1"]);
}

#[test]
fn targets_do_not_conflict_outside_a_confined_members_namespaces() {
    let info = MemberInfo { namespaces: ["a".to_owned()].into(), ..info() };
    let plan = plan_in(&info, &[pods(&["b"], "old"), pods(&[], ""), json!({"resource": "nodes"})]);
    assert_eq!(watches(&plan), ["pods in a"]);
    assert!(conflicts(&plan).is_empty());
}

#[test]
fn only_targets_that_select_the_member_count() {
    let within =
        |labels, rule| json!({"clusterSelector": {"matchLabels": labels}, "resources": [rule]});
    let specs = [
        within(json!({"region": "us"}), pods(&[], "us")),
        within(json!({"region": "not a value"}), pods(&[], "broken")),
        within(json!({"fleetwatch.dev/cluster": "eu-1"}), pods(&[], "eu")),
    ];
    let plan = plan_in(&info(), &specs);
    assert_eq!(watches(&plan), ["pods with eu"]);
    assert_eq!(plan.parts.keys().collect::<Vec<_>>(), ["t2"]);
}

#[test]
fn wildcards_never_include_secrets_or_events() {
    let policy = Policy { secrets: true, ..Policy::default() };
    let expand = |rule| {
        watches(&plan(&info(), &targets(&[rule], &policy), &WildcardMatches::default(), &policy))
    };
    let all = json!({"group": "*", "resource": "*"});
    assert_eq!(expand(all), ["nodes", "pods", "widgets.example.com"]);
    assert_eq!(expand(json!({"resource": "*", "namespaces": ["a"]})), ["pods in a"]);
    assert_eq!(expand(json!({"group": "*", "resource": "*", "version": "v2"})).len(), 1);
    assert!(expand(json!({"group": "*", "resource": "secrets"})).is_empty());
    assert_eq!(expand(json!({"resource": "secrets"})), ["secrets"]);
}

#[test]
fn the_policy_refuses_what_is_named_and_narrows_wildcards() {
    let policy = Policy { groups: [String::new()].into(), secrets: false };
    let spec = json!({"resources": [
        {"resource": "secrets"},
        {"group": "example.com", "resource": "*"},
        {"resource": "pods", "labelSelector": "a in"},
        {"resource": "pods", "dropFields": ["/metadata/name"]},
        {"group": "*", "resource": "*"},
    ]});
    let targets = targets(&[spec], &policy);
    let reasons: Vec<_> = targets[0].errors.iter().map(Error::reason).collect();
    let (refused, invalid) = (Reason::NotAllowed, Reason::InvalidInput);
    assert_eq!(reasons, [refused, refused, invalid, invalid]);
    assert_eq!(
        watches(&plan(&info(), &targets, &WildcardMatches::default(), &policy)),
        ["nodes", "pods"]
    );
}

#[test]
fn a_member_gets_what_the_others_resolved_until_it_has_spoken_for_the_group() {
    let (policy, other) = (Policy::default(), info());
    let targets = targets(&[json!({"group": "example.com", "resource": "*"})], &policy);
    let fleet_matches = WildcardMatches::new(&[&other], &targets, &policy);
    let mut info = MemberInfo { name: "eu-2".into(), ..MemberInfo::default() };
    for (gaps, borrowed) in [
        (Gaps::Anywhere, 1),
        (Gaps::In(["example.com".to_owned()].into()), 1),
        (Gaps::In(BTreeSet::new()), 0),
        (Gaps::Anywhere, 0),
    ] {
        info.catalog = info.catalog.followed_by(BTreeMap::new(), gaps);
        assert_eq!(plan(&info, &targets, &fleet_matches, &policy).watches.len(), borrowed);
    }
}

#[test]
fn a_wildcard_keeps_a_resource_until_discovery_is_certain_that_it_is_gone() {
    let specs = [json!({"group": "example.com", "resource": "*"})];
    let after = |gaps| {
        let next = catalog(&[("pods", &["v1"], true)]).resources;
        plan_in(&MemberInfo { catalog: info().catalog.followed_by(next, gaps), ..info() }, &specs)
    };
    for gaps in [Gaps::Anywhere, Gaps::In(["example.com".to_owned()].into())] {
        let plan = after(gaps);
        assert_eq!(watches(&plan), ["widgets.example.com"]);
        assert!(plan.parts["t0"].is_open);
    }
    let plan = after(Gaps::In(["metrics.k8s.io".to_owned()].into()));
    assert!(plan.watches.is_empty() && plan.parts["t0"].unmatched.is_some());
}
