//! Logs, shells and ports, from kubectl through the gateway to real kubelets.

use std::{
    fs,
    process::{Output, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::{Kubectl, Port, eventually_eq, eventually_ok, within};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{Member, image::Build, kind, lifecycle::replace_replicas, release::Release};

const WORK: &str = "streams";
const ALL: [&str; 3] = ["logs", "exec", "port-forward"];

/// kubectl in one view, with one protocol.
struct Session<'a> {
    kubectl: &'a Kubectl,
    flags: &'a [&'a str],
    /// What the view calls the pod of `member-2`.
    pod: &'a str,
    uses_websocket: bool,
}

/// Both members have a pod of one name, so each command shows which of them it has reached.
pub(super) async fn check(release: &Release, members: &[Member], build: &Build) -> Result<()> {
    let (hub, mut namespaces) = (&release.hub, Vec::new());
    let user = hub.user().await;
    let team = json!({
        "name": WORK, "subjects": [{"kind": "User", "name": user.name()}], "namespaces": [WORK],
        "memberLabel": "streams=yes", "passThrough": ALL,
    });
    let values = json!({"passThrough": ALL, "teams": [team], "auditLog": "-"});
    release.roll_out(build, &[&release.values(&values)?]).await?;
    replace_replicas(hub, None).await?;
    for (member, streams) in members.iter().zip(["logs", &ALL.join(",")]) {
        namespaces.push(member.cluster.namespace_named(WORK).await);
        member.cluster.create(workload(&build.image(), member.cluster.name())).await;
        release.join(member, &["--label=streams=yes", "--pass-through", streams]).await?;
    }
    let resources = json!([{"resource": "pods"}, {"group": "apps", "resource": "statefulsets"}]);
    let target = json!({
        "apiVersion": "fleetwatch.dev/v1alpha1", "kind": "WatchTarget", "metadata": {"name": WORK},
        "spec": {"resources": resources},
    });
    hub.apply(&target).await;

    let (_forwarder, gateway) = kind::forward_gateway(hub).await?;
    let kubectl = release.kubeconfig_for(&user, gateway, WORK).await?;
    let output = async |args: &str| kubectl.output(args.split(' ')).await;
    let logs = async || output("logs -lapp=web -cshell").await.stdout;
    eventually_eq("both pods' logs", "started in member-1\nstarted in member-2\n", logs).await;
    let previous = async || output("logs web-0@member-1 -ccrashing --previous").await.stdout;
    eventually_eq("the log of a crash", "crashed in member-1\n", previous).await;

    for (flags, pod) in [
        (&["--context=fleet"][..], "web-0@member-2"),
        (&["--context=fleet-qualified"], "web-0@member-2"),
        (&["--context=fleet-partitioned", "--namespace=streams@member-2"], "web-0"),
        (&["--context=fleet/member-2"], "web-0"),
    ] {
        for uses_websocket in [true, false] {
            let session = Session { kubectl: &kubectl, flags, pod, uses_websocket };
            let what = format!("with {flags:?}, and WebSocket {uses_websocket}");
            session.use_every_stream(release).await.context(what.clone())?;
            eprintln!("logs, exec, cp, attach and port-forward work {what}");
        }
    }
    let by_workload = "exec --context=fleet/member-2 statefulset/web -cshell -- printenv MEMBER";
    ensure!(output(by_workload).await.stdout == "member-2\n", "{by_workload} failed");
    for (command, refusal) in [
        ("exec web-0 -cshell -- true", "exists in 2 members"),
        ("exec statefulset/web@member-2 -cshell -- true", "--context fleet/member-2"),
        ("exec web-0@member-1 -cshell -- true", "has not opted in to exec"),
    ] {
        let said = output(command).await.stderr;
        ensure!(said.contains(refusal), "{command} said: {said}");
    }

    let replicas = ["logs", "-nfleetwatch-system", "-lapp.kubernetes.io/name", "--tail=-1"];
    let audit = hub.kubectl().run(replicas).await;
    ensure!(
        audit.contains(r#""stream":"start","program":"printenv""#),
        "no exec is in the audit log"
    );
    ensure!(!audit.contains("MEMBER"), "an argument is in the audit log");
    for member in members {
        release.leave(member).await?;
    }
    hub.delete(&target).await;
    Ok(())
}

/// No image can be assumed to be at hand but the product's, so the shell is the node's own.
fn workload(image: &str, member: &str) -> Value {
    let folders = ["bin", "lib", "lib64", "usr"];
    let volumes = folders.map(|name| {
        json!({"name": name, "hostPath": {"path": format!("/{name}"), "type": "DirectoryOrCreate"}})
    });
    let mounts = folders
        .map(|name| json!({"name": name, "mountPath": format!("/{name}"), "readOnly": true}));
    let scratch = json!({"name": "scratch", "mountPath": "/scratch"});
    let shell = |name: &str, script: &str| {
        let env = json!([{"name": "MEMBER", "value": member}, {"name": "PATH", "value": "/usr/bin:/bin"}]);
        json!({
            "name": name, "image": image, "imagePullPolicy": "Never", "stdin": true, "env": env,
            "command": ["/bin/sh", "-c", script],
            "volumeMounts": ([&mounts[..], std::slice::from_ref(&scratch)].concat()),
        })
    };
    // It has no member to watch, and answers its probes on port 8080.
    let server = json!({
        "name": "server", "image": image, "imagePullPolicy": "Never", "volumeMounts": [scratch],
        "args": ["serve", "pods", "--kubeconfig=/scratch"],
    });
    let containers = [
        shell(
            "shell",
            r#"echo started in $MEMBER; while read line; do echo "$line in $MEMBER"; done"#,
        ),
        shell(
            "crashing",
            "echo crashed in $MEMBER; [ -e /scratch/.crashed ] && exec cat; touch /scratch/.crashed; exit 1",
        ),
        server,
    ];
    let volumes = [&volumes[..], &[json!({"name": "scratch", "emptyDir": {}})]].concat();
    let spec =
        json!({"containers": containers, "volumes": volumes, "terminationGracePeriodSeconds": 0});
    let labels = json!({"app": "web"});
    json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "web", "namespace": WORK},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    })
}

impl Session<'_> {
    fn command(&self, args: &[&str]) -> tokio::process::Command {
        let (mut kubectl, on) = (self.kubectl.command(), self.uses_websocket.to_string());
        kubectl
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", &on)
            .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", &on);
        kubectl.args(self.flags).args(args).stdin(Stdio::piped()).stdout(Stdio::piped());
        kubectl
    }

    /// Starts a command, types a line, and returns the first line that it prints.
    async fn converse(&self, args: &[&str], input: &str) -> Result<String> {
        let mut child = self.command(args).spawn()?;
        child.stdin.as_mut().context("no stdin")?.write_all(input.as_bytes()).await?;
        let mut lines = BufReader::new(child.stdout.as_mut().context("no stdout")?).lines();
        within("kubectl to print", lines.next_line())
            .await?
            .with_context(|| format!("{args:?} ended"))
    }

    async fn use_every_stream(&self, release: &Release) -> Result<()> {
        let pod = self.pod;
        let answer = ["sh", "-c", r#"read line; echo "$line in $MEMBER""#];
        for (args, expected) in [
            (vec!["logs", "--follow", "-cshell", pod], "started in member-2"),
            ([&["exec", "-i", "-cshell", pod, "--"][..], &answer].concat(), "hello in member-2"),
            (vec!["attach", "-i", "--quiet", "-cshell", pod], "hello in member-2"),
        ] {
            let line = self.converse(&args, "hello\n").await?;
            ensure!(line == expected, "{args:?} printed {line:?}");
        }

        let content = Vec::from_iter((0..1 << 20).map(|at: u32| at.to_le_bytes()[1]));
        let (sent, back) =
            (release.files.write("sent", &content)?, release.files.write("back", "")?);
        let (remote, [sent, back]) =
            (format!("{pod}:/scratch/.copy"), [&sent, &back].map(|path| path.to_string_lossy()));
        for [from, to] in [[&*sent, &remote], [&remote, &back]] {
            let copy = self.command(&["cp", "-cshell", from, to]).output();
            let Output { status, stderr, .. } = within("kubectl cp", copy).await?;
            ensure!(status.success(), "cp {from} {to}: {}", String::from_utf8_lossy(&stderr));
        }
        ensure!(fs::read(&*back)? == content, "cp has changed the file");

        let address = Port::reserve()?.address();
        let _forward =
            self.command(&["port-forward", pod, &format!("{}:8080", address.port())]).spawn()?;
        let probe = async || {
            let (mut stream, mut answer) = (TcpStream::connect(address).await?, String::new());
            stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
            stream.read_to_string(&mut answer).await.map(|_| answer)
        };
        let answer = eventually_ok("the forwarded port", probe).await;
        ensure!(answer.contains("200 OK"), "the forwarded port answered {answer:?}");
        Ok(())
    }
}
