mod naive;

use serde_json::json;

use super::*;
use crate::{FieldSelector, Object, Projection, object::fixtures};

fn pod_under(projection: Projection) -> Object {
    let ports = |port| json!([{"containerPort": port}]);
    let pod = json!({
        "metadata": {
            "name": "web-0", "namespace": "shop", "creationTimestamp": "2020-05-01T00:00:00Z",
            "labels": {"app.kubernetes.io/name": "web"}, "finalizers": ["a", "b"],
            "annotations": {"note": "a, \"b\"", "quoted": "\"x\"", "spaced": " x"},
        },
        "spec": {"hostname": null, "timeout": "1m30s", "id": 9007199254740993_i64, "containers": [
            {"image": "shop/web:1", "ports": [], "args": ["--v=2"], "cpu": "500m", "memory": "1Gi"},
            {"image": "log4j:2.14", "ports": ports(8080), "args": ["x", "y"], "cpu": "2"},
        ]},
        "status": {"phase": "Running", "startTime": "2020-05-01T00:00:00Z", "conditions": [
            {"type": 7}, {"type": "Ready", "status": "False"},
        ]},
    });
    fixtures::packer(projection).pack_json(pod.to_string().as_bytes()).unwrap()
}

fn pod() -> Object {
    pod_under(Projection::default())
}

fn filter(query: &str) -> Filter {
    query.parse().unwrap_or_else(|error| panic!("{error}"))
}

fn matcher(query: &str) -> Matcher {
    filter(query).matcher().unwrap()
}

#[test]
fn each_operator_holds_where_it_should() {
    let holding = [
        "",
        ",=,status.phase==Running,",
        " status.phase = Running , CLUSTER = eu-1 , kind=Pod, apiVersion=v1",
        r#"status.phase="Running",status.phase!='Failed'"#,
        "status.phase in (Pending, Running),status.phase notin('a,b')",
        "spec.containers[*].image~=log4j,spec.containers[*].image~=^shop/,..image~=(?i)LOG",
        r"spec.containers[*].image~=:\d{1,2}\.[1,2]4$,spec.containers[*].image!~nginx",
        r#"status.conditions[?(@.type=="Ready")].status!=True"#,
        "spec.containers[*].ports[*].containerPort=8080,spec.containers[*].args[1]=y",
        "spec.containers[*].args[0:5]=--v=2,$.spec.containers[-1].cpu=2",
        "metadata.finalizers=a,metadata.finalizers=b,metadata.finalizers!=c",
        r"metadata.labels.app\.kubernetes\.io/name=web,metadata.labels['app.kubernetes.io/name']",
        r#"metadata.annotations.note="a, \"b\"",metadata.annotations.note=a\, "b""#,
        r#"metadata.annotations.quoted="x",metadata.annotations.spaced= x"#,
        "spec.containers,spec.containers[0].ports,!spec.hostname,! spec.absent,spec.absent!=x",
        "spec.containers[*].memory>=1024Mi,spec.containers[*].memory>1e9,spec.containers[*].cpu<0.6",
        "spec.containers[0].cpu>5m,spec.timeout<5m,spec.timeout>89s,spec.id>9007199254740992",
        "metadata.creationTimestamp>5m,status.startTime>2020-04-30,status.startTime>-1d",
        r#"spec.containers[?(@.memory>"500Mi")].cpu=500m,spec.containers[?(@.cpu<0.6)].memory=1Gi"#,
        "spec.timeout<18446744073709551615s1000ms,spec.timeout>1.4m5000ms,spec.timeout<0.1h",
        "spec['containers','absent'][*].image~=log4j",
        "status.startTime<=2020-05-01T02:00:00+02:00",
    ];
    let failing = [
        "status.phase=running",
        "status.phase= Running",
        "status.phase=Running,CLUSTER notin (eu-1)",
        "spec.containers[*].image!=shop/web:1",
        "spec.containers[*].image!~log4j",
        "spec.containers[*].image notin (a,log4j:2.14)",
        "spec.containers.image",
        "spec.absent=",
        "spec.hostname",
        "!status.phase",
        "spec.containers[*].memory>1Gi",
        "status.phase>0",
        "status.phase<=0",
        "status.startTime<1h",
        "status.startTime<2020-05-01",
    ];
    for (queries, expected) in [(&holding[..], true), (&failing, false)] {
        for query in queries {
            assert_eq!(filter(query).matches(&pod()), Ok(expected), "{query}");
        }
    }
}

#[test]
fn a_mistake_is_pointed_at() {
    let terms = |count| Vec::from_iter((0..count).map(|_| "a>1")).join(",");
    let fields = Vec::from_iter((0..33).map(|number| format!("a{number}=1"))).join(",");
    for (query, expected) in [
        ("a=1,b[*.c=2", r#"at character 6, "[*.c=2": this bracket is not closed"#),
        ("é.b[x].c=2", r#"at character 4, "[x].c=2": this is not a step"#),
        ("a[?(@.b==c)]", "at character 2"),
        ("a[?(@.b='c')]", "at character 2"),
        ("a[*]b", "at character 5"),
        ("a.=1", "at character 2"),
        ("{.a}=1", "without braces"),
        ("a is 1", r#"at character 3, "is 1": one of"#),
        ("a in (1,2", "at character 6"),
        ("a in ()", "a value has to come here"),
        ("a in 1", "a list such as"),
        ("a in (1) b", r#"at character 10, "b": a comma"#),
        ("!a=1", "a comma has to come here"),
        ("=1", "at character 1"),
        ("A='x", "this quote is not closed"),
        ("a[*]=~x", "the operators are"),
        ("A=>3", "the operators are"),
        ("A=x AND B>3", r#"at character 5, "AND B>3": join terms"#),
        ("a=x or a=y", "join terms"),
        ("a~=x&&b", "join terms"),
        ("a>x", "order takes a number"),
        ("a>", "at its end"),
        ("a~=(", "regular expression cannot be used"),
        ("a~=x{1000}{1000}", "size limit"),
        ("CLUSTER~=x{200}", "past their limit of size"),
        ("CLUSTER.region=eu", "CLUSTER.labels.KEY"),
        (&terms(33), "at most 32 terms"),
        (&fields, "at most 32 fields"),
        (&"a".repeat(2000), "1,024 bytes"),
        (&"a[".repeat(9), "8 deep"),
        (&"a=1,".repeat(20_000), "64 KiB"),
    ] {
        let error = query.parse::<Filter>().expect_err(query).to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(filter(&terms(32)).fields().count(), 32);
}

#[test]
fn what_a_server_accepts_is_read_as_it_reads_it() {
    fixtures::for_seeds(20_000, |random| {
        let pieces = [
            "x", " ", r"\,", r"\=", r"\\", "(", ")", "[", "]", "{", "~", "<", "!", "é", "x'", "x\"",
        ];
        let mut term = || {
            let value: String =
                (0..random.usize(..4)).filter_map(|_| random.choice(pieces)).collect();
            let field = random.choice(["a.b", "involvedObject.fieldPath"]).unwrap();
            format!("{field}{}{value}", random.choice(["=", "==", "!="]).unwrap())
        };
        let text = [term(), term(), term()].join(",");
        let (mut filter, selector) = (filter(&text), text.parse::<FieldSelector>().unwrap());
        assert_eq!(filter.split_plain(|_| true), selector, "{text}");
        assert!(filter.is_empty(), "{text}");
        assert_eq!(Filter::try_from(&selector).unwrap().split_plain(|_| true), selector);
    });
}

#[test]
fn any_text_is_refused_or_prints_as_itself_and_can_be_applied() {
    let pod = pod();
    fixtures::for_seeds(30_000, |random| {
        let pieces = [
            "spec", "A", ".", "..", "[", "]", "[*]", "[?(@", ")]", "(", ")", "=", "!", "~", "<",
            " in ", ",", " ", "'", "\"", "\\", "1", "5m", "é", "{", "*", "CLUSTER", ".labels.",
            "\u{a0}",
        ];
        let text: String = (0..random.usize(..9)).filter_map(|_| random.choice(pieces)).collect();
        drop(Field::list(&text));
        if let Ok(parsed) = text.parse::<Filter>() {
            assert_eq!(filter(&parsed.to_string()), parsed, "{text}");
            let has_columns =
                parsed.fields().any(|field| field.path().is_none() && !field.is_cluster());
            assert_eq!(parsed.matches(&pod).is_err(), has_columns, "{text}");
        }
    });
}

#[test]
fn a_field_that_the_cache_drops_is_an_error_and_never_a_miss() {
    let dropping = |pointer| Projection::default().drop_field(pointer).unwrap();
    for (projection, query, is_dropped) in [
        (Projection::default(), "metadata.managedFields[*].manager=x", true),
        (Projection::default(), "metadata,..image", false),
        (Projection::default().metadata_only(), "spec.a!=x", true),
        (Projection::default().metadata_only(), "metadata.finalizers,apiVersion", false),
        (dropping("/spec"), "!spec.containers[*].image", true),
        (dropping("/spec/containers/1/image"), "spec.containers[*].image=x", true),
        (dropping("/spec/containers/1/image"), "spec.containers~=x", true),
        (dropping("/spec/containers/1/image"), "spec.containers[*].cpu=2", false),
        (dropping("/spec/containers/1/cpu"), "spec['containers','x'][*].image", false),
        (dropping("/status/conditions/0/type"), "status.conditions[?(@.type=='a')].status", true),
    ] {
        assert_eq!(matcher(query).dropped_by(&projection).is_some(), is_dropped, "{query}");
        assert_eq!(filter(query).matches(&pod_under(projection)).is_err(), is_dropped, "{query}");
    }
}

#[test]
fn only_paths_that_were_looked_for_in_vain_are_unseen() {
    let unseen = |query| {
        let mut matcher = matcher(query);
        matcher.matches(&pod()).unwrap();
        Vec::from_iter(matcher.unseen().map(Field::to_string))
    };
    assert_eq!(unseen("status.phase=x,status.phaze=x"), ["status.phaze"]);
    assert_eq!(unseen("metadata.labels.ap=x,status.phaze=x"), ["metadata.labels.ap"]);
}

#[test]
fn an_order_that_could_compare_none_of_its_values_is_named() {
    let mut matcher = matcher("spec.containers[*].cpu>1,status.startTime>2025,spec.absent>1");
    assert_eq!(matcher.matches(&pod()), Ok(false));
    assert!(matcher.unordered().eq(["status.startTime>2025"]));
}

#[test]
fn no_number_is_too_large_to_be_measured() {
    fixtures::for_seeds(20_000, |random| {
        let pieces = [
            "18446744073709551615",
            "999999999999",
            "1",
            ".",
            "-",
            "e",
            "Ei",
            "y",
            "s",
            "ms",
            "T",
            ":",
        ];
        let text: String = (0..random.usize(..8)).filter_map(|_| random.choice(pieces)).collect();
        assert!(Value::text(&text).rank() <= Value::text("~").rank());
    });
}

#[test]
fn a_watch_refuses_to_take_the_age_of_a_time_but_compares_quantities_and_durations() {
    assert!(matcher("metadata.creationTimestamp>5m").for_watch().is_err());
    let outcome = |query| matcher(query).for_watch().unwrap().matches(&pod());
    assert!(outcome("status.startTime>5m").unwrap_err().message().contains("with time alone"));
    assert_eq!(
        outcome("spec.containers[*].cpu>5m,spec.timeout<1h,status.startTime>2020-01-01"),
        Ok(true)
    );
}

#[test]
fn work_past_the_limits_is_an_error_and_never_a_miss() {
    let json = json!({"metadata": {"name": "a"}, "data": "x".repeat(200_000)}).to_string();
    let large = fixtures::packer(Projection::default()).pack_json(json.as_bytes()).unwrap();
    assert_eq!(filter("data~=y").matches(&large), Ok(false));
    assert!(
        filter("data~=x{500}y").matches(&large).unwrap_err().message().contains("too much text")
    );
    let union = format!("[{}]", ["'data'"; 100].join(","));
    assert!(filter(&union).matches(&large).unwrap_err().message().contains("too much work"));
}

#[test]
fn values_are_ranked_by_what_they_stand_for() {
    let ascending = [
        "-1",
        "1n",
        "500m",
        "9",
        "10",
        "1k",
        "1Ki",
        "1e6",
        "1Ei",
        "1e400",
        "90s",
        "1h",
        "2d",
        "2020-01-01T01:00:00+02:00",
        "2020-01-01",
        "",
        "10x",
        "a",
    ];
    assert!(ascending.map(|text| Value::text(text).rank()).is_sorted_by(|a, b| a < b));
    assert!(Value::span("2m", 130).rank() < Value::span("2m", 131).rank());
}
