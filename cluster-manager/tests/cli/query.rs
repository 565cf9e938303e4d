//! `cluster-manager query`, on its own and through a gateway.

use serde_json::{Value, json};
use testkit::{Crd, Kubeconfig, Port};

use crate::{
    members::Members,
    program::{Outcome, Program},
    server::Server,
};

/// `eu` runs `web-0` and `web-1`, and `us-east` an older `web-0` that keeps crashing.
async fn members_with_pods() -> Members {
    let members = Members::new().await;
    for (cluster, name, image, restarts) in [
        (&members.eu, "web-0", "web:2", 0),
        (&members.eu, "web-1", "web:2", 9),
        (&members.us, "web-0", "web:1", 12),
    ] {
        let mut pod = members.namespace.pod(name, json!({}));
        pod["spec"]["containers"] =
            json!([{"name": "web", "image": image}, {"name": "log", "image": "log:1"}]);
        let state = if restarts > 10 {
            json!({"waiting": {"reason": "CrashLoopBackOff"}})
        } else {
            json!({"running": {}})
        };
        let status = json!({"name": "web", "image": image, "imageID": "", "ready": false, "restartCount": restarts, "state": state});
        let status = json!({"phase": "Running", "containerStatuses": [status]});
        cluster.patch_status(&cluster.create(pod).await, status).await;
    }
    members
}

async fn query(members: &Members, args: &[&str]) -> Outcome {
    members.program(&["query"]).args(args).output().await
}

async fn ask_gateway(members: &Members, args: &[&str]) -> Outcome {
    let program = Program::new(["query", "-n", members.namespace.name()]);
    program.flag("--gateway", members.written()).args(args).output().await
}

fn words(outcome: &Outcome) -> Vec<String> {
    outcome.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

fn objects(outcome: &Outcome) -> Value {
    outcome.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

#[tokio::test]
async fn a_question_has_the_same_answer_with_and_without_a_gateway() {
    let members = members_with_pods().await;
    let _server = Server::ready(members.serve("pods,cm")).await;
    let images = "spec.containers[*].image";
    let cases: [(&[&str], Value); 6] = [
        (
            &[
                "po",
                "--where",
                "STATUS notin (Running)",
                "--columns",
                &format!("CLUSTER,.metadata.name,RESTARTS,{images}"),
            ],
            json!([{"CLUSTER": "us-east", ".metadata.name": "web-0", "RESTARTS": 12, images: ["web:1", "log:1"]}]),
        ),
        (
            &[
                "pods",
                "--sort-by=RESTARTS",
                "--reverse",
                "--limit=2",
                "--columns=RESTARTS,spec.hostname",
            ],
            json!([{"RESTARTS": 12, "spec.hostname": null}, {"RESTARTS": 9, "spec.hostname": null}]),
        ),
        (
            &["pods,po", "--count-by", &format!("CLUSTER,{images}"), "--where", "AGE<1h"],
            json!([
                {"CLUSTER": "eu", images: "log:1", "count": 2}, {"CLUSTER": "eu", images: "web:2", "count": 2},
                {"CLUSTER": "us-east", images: "log:1", "count": 1}, {"CLUSTER": "us-east", images: "web:1", "count": 1},
            ]),
        ),
        (
            &[
                "pods,cm",
                "--count-by=CLUSTER",
                "--sort-by=count",
                "--limit=1",
                "--where=NAME~=^(web|set)",
            ],
            json!([{"CLUSTER": "us-east", "count": 2}]),
        ),
        (
            &[
                "pods,cm",
                "--sort-by=NAME",
                "--columns=NAME",
                "-lfleetwatch.dev/cluster=eu",
                "--where=NAME!~root",
            ],
            json!([{"NAME": "settings"}, {"NAME": "web-0"}, {"NAME": "web-1"}]),
        ),
        (&["pods", "--where=RESTARTS>99"], json!([])),
    ];
    for (args, expected) in cases {
        let args = [args, &["-ojson"]].concat();
        assert_eq!(objects(&query(&members, &args).await.exited(0)), expected, "{args:?}");
        assert_eq!(objects(&ask_gateway(&members, &args).await.exited(0)), expected, "{args:?}");
    }

    let table = words(&ask_gateway(&members, &["pods", "--where=CLUSTER=us-east"]).await.exited(0));
    assert_eq!(table[0], "CLUSTER NAMESPACE NAME READY STATUS RESTARTS AGE");
    assert!(
        table[1]
            .starts_with(&format!("us-east {} web-0 0/2 CrashLoopBackOff 12 ", members.namespace))
    );
    let qualified = ["pods", "--context=fleet-qualified", "--columns=NAME", "--limit=1"];
    assert_eq!(words(&ask_gateway(&members, &qualified).await.exited(0)), ["NAME", "web-0@eu"]);
    ask_gateway(&members, &["secrets"]).await.exited(1).said("does not cache secrets");
}

#[tokio::test]
async fn a_member_without_data_is_named_and_the_status_is_3() {
    let (members, port) = (Members::new().await, Port::reserve().unwrap());
    let down = Kubeconfig::new("down", &format!("https://{}", port.address()));
    for name in ["down-1", "down-2", "down-3", "down-4"] {
        members.join(name, &down.clone().with_user(json!({"token": "a"})));
    }
    let _server = Server::ready(members.serve("cm")).await;
    let args = ["cm", "--columns=data.value", "--where=NAME=settings"];
    for outcome in [query(&members, &args).await, ask_gateway(&members, &args).await] {
        let (_, summary) =
            outcome.stderr.split_once("the answer is incomplete").expect("a summary");
        assert!(summary.contains("down-1") && summary.contains("down-4"), "{summary}");
        assert_eq!(words(&outcome.exited(3)), ["data.value", "eu", "us-east"]);
    }
    ask_gateway(&members, &["cm", "--where=CLUSTER!~^down"]).await.exited(0);
    query(&members, &["cm", "--context=nothing"]).await.exited(1);
    query(&members, &["cm,configmapz"]).await.exited(1).said("did you mean configmaps");
}

#[tokio::test]
async fn a_members_text_stays_text_on_a_terminal_and_in_a_spreadsheet() {
    let members = Members::new().await;
    let text = "=cmd|' /C calc'!A0,\"x\"\n\u{1b}[2J\u{202e}";
    members.eu.apply(members.namespace.config_map("settings", text)).await;
    members.us.apply(members.namespace.config_map("settings", "-1.5")).await;
    let show = async |format| {
        let args = ["cm", "--where=NAME=settings", "--columns=data.value,CLUSTER", "-o", format];
        query(&members, &args).await.exited(0)
    };
    let expected = "data.value,CLUSTER\n\"'=cmd|' /C calc'!A0,\"\"x\"\"\n\\u001b[2J\\u202e\",eu\n-1.5,us-east\n";
    assert_eq!(show("csv").await.stdout, expected);
    let (table, json) = (show("table").await, show("json").await);
    assert_eq!((table.stdout.lines().count(), &objects(&json)[0]["data.value"]), (3, &json!(text)));
    assert!(![table, json].iter().any(|own| own.stdout.contains(['\u{1b}', '\u{202e}'])));
}

#[tokio::test]
async fn a_custom_resource_has_its_columns_from_the_first_answer() {
    let members = Members::new().await;
    let mut definition = Crd::widgets(&Crd::unique_group());
    definition["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Shoe Size", "type": "integer", "jsonPath": ".spec.size"}]);
    let crd = members.eu.install_crd(definition).await;
    for (name, size) in [("a", 9), ("b", 10)] {
        members.eu.apply(crd.object(&members.namespace, name, json!({"size": size}))).await;
    }
    let outcome = query(&members, &[crd.name(), "--where=SHOE_SIZE>9,AGE<1h", "-ojson"]).await;
    let expected = json!([{"CLUSTER": "eu", "NAMESPACE": members.namespace.name(), "NAME": "b", "SHOE_SIZE": 10}]);
    assert_eq!(objects(&outcome.exited(0)), expected);
}

#[tokio::test]
async fn mistakes_are_named() {
    for (args, complaint) in [
        (&["--where", "a[=1"][..], "this bracket is not closed"),
        (&["--columns", "a,,b"], "at character 3"),
        (&["--count-by=a", "--columns=b"], "cannot be used with"),
        (&["--count-by=a", "--sort-by=b"], "not by b"),
        (&["--count-by=count"], ".count"),
        (&["--gateway=a", "--kubeconfig=b"], "cannot be used with"),
        (&["--limit=0"], "--limit"),
    ] {
        Program::new(["query", "pods"]).args(args).output().await.exited(2).said(complaint);
    }
    let members = Members::new().await;
    query(&members, &["cm", "--sort-by=STATUS"]).await.exited(1).said("theirs are NAME, DATA, AGE");
    let typos = query(&members, &["cm", "--columns=data.valeu", "--where=!dta"]).await;
    typos.exited(0).said("examined has data.valeu;").said("examined has dta;");
    let plain = Program::new(["query", "cm"]).flag("--gateway", members.eu.kubeconfig_path());
    plain.output().await.exited(1).said("needs a Fleetwatch gateway");
}
