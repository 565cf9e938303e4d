//! A hub of a test's own, and replicas that run against it.

use std::{ops::Deref, path::Path, process::Stdio};

use serde_json::{Value, json};
use testkit::{
    Cluster, ControlPlane, Grant, Kubectl, Port, Requests, Rule, Scratch, User, eventually,
    eventually_eq, within,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use crate::program::{Program, Running};

pub(super) const NAMESPACE: &str = "fleetwatch-system";
const GROUP: &str = "fleetwatch.dev";

pub(super) struct Hub(pub(super) ControlPlane);

/// What one replica keeps across restarts: its rights in the hub, its address and its files.
pub(super) struct Seat {
    pub(super) lease_rights: Option<Grant>,
    /// In the order of the manual: `memberclusters` first, and then `watchtargets`.
    pub(super) rights: Vec<Grant>,
    pub(super) user: User,
    pub(super) port: Port,
    pub(super) files: Scratch,
}

/// `kubectl get configmaps --watch` on a gateway.
pub(super) struct Reader {
    pub(super) kubectl: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

pub(super) fn object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "fleetwatch.dev/v1alpha1", "kind": kind, "metadata": {"name": name}})
}

pub(super) fn member(name: &str) -> Value {
    object("MemberCluster", name)
}

pub(super) fn target(name: &str) -> Value {
    object("WatchTarget", name)
}

pub(super) fn secret(name: &str, kubeconfig: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": NAMESPACE, "name": name},
        "stringData": {"kubeconfig": kubeconfig},
    })
}

pub(super) fn lease_rule() -> Rule {
    Rule::new(&["get", "create", "update"], "coordination.k8s.io", "leases").within(NAMESPACE)
}

impl Hub {
    pub(super) async fn start() -> Self {
        let hub = Self(ControlPlane::start().await);
        hub.install().await;
        hub
    }

    pub(super) async fn install(&self) {
        self.prepare_hub(Path::new(env!("CARGO_BIN_EXE_cluster-manager"))).await;
    }

    /// It has the rights that the manual lists, and no others.
    pub(super) async fn seat(&self) -> Seat {
        let user = self.user().await;
        let rules = [
            Rule::new(&["list", "watch"], GROUP, "memberclusters"),
            Rule::new(&["list", "watch"], GROUP, "watchtargets"),
            Rule::new(&["update"], GROUP, "memberclusters/status"),
            Rule::new(&["update"], GROUP, "watchtargets/status"),
            Rule::new(&["list", "watch"], "", "secrets").within(NAMESPACE),
            Rule::new(&["create"], "", "events").within("default"),
            Rule::new(&["create"], "authentication.k8s.io", "tokenreviews"),
            Rule::new(&["create"], "authorization.k8s.io", "subjectaccessreviews"),
        ];
        let rights = futures::future::join_all(rules.map(|rule| user.grant(rule))).await;
        let lease_rights = Some(user.grant(lease_rule()).await);
        let (port, files) = (Port::reserve().unwrap(), Scratch::new().unwrap());
        user.kubeconfig().write(files.path().join("hub"));
        Seat { lease_rights, rights, user, port, files }
    }

    /// Applies a MemberCluster that names the Secret of its own name.
    pub(super) async fn declare(&self, name: &str) {
        let mut member = member(name);
        member["spec"] = json!({"kubeconfigSecretRef": {"name": name}});
        self.apply(member).await;
    }

    pub(super) async fn watch(&self, name: &str, spec: Value) {
        let mut target = target(name);
        target["spec"] = spec;
        self.apply(target).await;
    }

    /// Makes the target `settings`, for the ConfigMaps of a namespace.
    pub(super) async fn watch_settings(&self, namespace: &str) {
        let rule = json!({"resource": "configmaps", "namespaces": [namespace]});
        self.watch("settings", json!({"resources": [rule]})).await;
    }

    pub(super) async fn status(&self, object: &Value) -> Value {
        self.fetch(object).await.unwrap()["status"].take()
    }

    /// Waits until a condition has `reason` at the current generation, and returns its message.
    pub(super) async fn reaches(&self, object: &Value, kind: &str, reason: &str) -> String {
        let find = |object: &Value| {
            let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
            let condition = status["conditions"].as_array()?.iter().find(|c| c["type"] == kind)?;
            let expected = if kind == reason { "True" } else { "False" };
            let fits = (condition["reason"] == reason && condition["status"] == expected)
                && [status, condition].iter().all(|part| part["observedGeneration"] == *generation);
            fits.then(|| condition["message"].as_str().unwrap().to_owned())
        };
        let what =
            format!("{} to have {kind} with the reason {reason}", object["metadata"]["name"]);
        let fetch = || async { self.fetch(object).await.unwrap() };
        find(&eventually(&what, fetch, |object| find(object).is_some()).await).unwrap()
    }

    pub(super) async fn synced(&self, object: &Value) {
        self.reaches(object, "Synced", "Synced").await;
    }

    /// The type and reason of each Event about a member, the oldest first.
    pub(super) async fn events(&self, name: &str) -> Vec<String> {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name%3D{name}");
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let describe = |event: &Value| text(&event["type"]) + " " + &text(&event["reason"]);
        self.get(&path).await["items"].as_array().unwrap().iter().map(describe).collect()
    }

    /// How often a replica has tried to write anything but the Lease.
    pub(super) fn writes(&self, seat: &Seat) -> usize {
        let all = self.requests().user(seat.user.name()).all();
        let is_read = |verb: &str| ["get", "list", "watch"].contains(&verb);
        all.iter().filter(|request| !is_read(&request.verb) && request.resource != "leases").count()
    }

    /// Waits while a replica looks at the Lease twice more, which is many passes of its controller.
    pub(super) async fn idles(&self, seat: &Seat) {
        let looks = self.requests().user(seat.user.name()).resource("leases").verb("get");
        let before = looks.count();
        eventually("looks at the Lease", || async { looks.count() }, |&n| n >= before + 2).await;
    }
}

impl Deref for Hub {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Seat {
    pub(super) fn program(&self) -> Program {
        Program::new(["run", "--admin-listen", "127.0.0.1:0"])
            .flag("--listen", self.port.address().to_string())
            .flag("--hub-kubeconfig", self.files.path().join("hub"))
            .flag("--write-kubeconfig", self.files.path().join("fleet"))
    }

    pub(super) async fn lead(&self) -> Running {
        let running = self.program().spawn();
        running.logged(&["holding the Lease"]).await;
        running
    }

    pub(super) fn gateway(&self) -> Kubectl {
        Kubectl::new(self.files.path().join("fleet"))
    }

    /// Waits until the gateway lists just these objects, each as `CLUSTER/NAME`.
    pub(super) async fn serves(&self, resource: &str, expected: &[&str]) {
        let format = r#"-ojsonpath={range .items[*]}{.metadata.labels.fleetwatch\.dev/cluster}/{.metadata.name} {end}"#;
        let list = || async {
            let output = self.gateway().output(["get", resource, "-A", format]).await;
            let mut names: Vec<_> = output.stdout.split_whitespace().collect();
            names.sort_unstable();
            if output.status.success() { names.join(" ") } else { output.stderr }
        };
        eventually_eq(&format!("the gateway's {resource}"), expected.join(" "), list).await;
    }

    pub(super) fn reader(&self) -> Reader {
        let mut command = self.gateway().command();
        command.args(["get", "configmaps", "-A", "--watch", "--output-watch-events"]);
        command.arg("-ojsonpath={.type} {.object.metadata.name}={.object.data.value}{'\\n'}");
        let mut kubectl = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Reader { lines: BufReader::new(kubectl.stdout.take().unwrap()).lines(), kubectl }
    }
}

impl Reader {
    /// Requires the next event, such as `ADDED name=value`.
    pub(super) async fn hears(&mut self, event: &str) {
        assert_eq!(within(event, self.lines.next_line()).await.unwrap().as_deref(), Some(event));
    }
}

/// How many lists of whole objects, paged or streamed, are among `requests`.
pub(super) fn lists(requests: &Requests) -> usize {
    let all = requests.all().into_iter().filter(|request| request.status == Some(200));
    all.filter(|request| request.verb == "list" || request.uri.contains("sendInitialEvents"))
        .count()
}
