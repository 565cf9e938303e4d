//! `join` and `leave`, against real hubs and members. No replica runs here: `deploy` has that.

mod conflicts;
mod fixture;
mod refresh;
mod refusals;
mod warnings;
mod webhook;

use serde_json::{Value, json};
use testkit::{ControlPlane, Kubeconfig, Kubectl, STREAMING, eventually};

use self::fixture::{ACCESS, Setting};

async fn is_locked_out(kubectl: &Kubectl) {
    let ask = || async { kubectl.output(["get", "--raw=/api"]).await.stderr };
    eventually("the token to be refused", ask, |error| error.contains("logged in")).await;
}

fn token(kubeconfig: &Value) -> &str {
    kubeconfig["users"][0]["user"]["token"].as_str().unwrap()
}

#[tokio::test]
async fn join_stores_a_read_only_account_and_leave_revokes_it() {
    let setting = Setting::new().await;
    let crd = setting.member.crd().await;
    let joined = setting.join(&["--label", "region=eu", "--label=example.com/tier="]).await;
    assert_eq!(joined.stdout, format!("{} is joined\n", setting.name));

    let entry = setting.entry().await.unwrap();
    assert_eq!(entry["metadata"]["labels"], json!({"region": "eu", "example.com/tier": ""}));
    let (stored, account) = setting.stored().await;
    assert_eq!(stored["users"][0]["user"].as_object().unwrap().len(), 1);
    assert_ne!(Some(token(&stored)), setting.member.kubeconfig().token());
    assert!(!joined.stderr.contains(token(&stored)));
    let allowed = [
        "watch pods -A",
        "get deployments.apps -A",
        "list nodes",
        "get namespaces/kube-system",
        "watch customresourcedefinitions",
        &format!("watch {} -A", crd.name()),
    ];
    let denied = [
        "list secrets",
        "watch secrets -n kube-system",
        "create pods",
        "get pods --subresource=exec",
        "get nodes --subresource=proxy",
        "get deployments.apps --subresource=scale",
    ];
    account.has_rights(&allowed, &denied).await;

    setting.leave(&setting.member).output().await.exited(0);
    assert_eq!(setting.entry().await, None);
    assert_eq!(setting.made_in(&setting.hub).await, [""; 0]);
    assert_eq!(setting.made_in(&setting.member).await, [""; 0]);
    is_locked_out(&account).await;
    let again = setting.leave(&setting.member).output().await.exited(0);
    assert!(again.stdout.contains("nothing to remove"), "{}", again.stdout);
}

#[tokio::test]
async fn a_repeated_join_changes_only_what_its_flags_change() {
    let setting = Setting::new().await;
    let (shop, blog) = tokio::join!(setting.member.namespace(), setting.member.namespace());
    let flags = ["--allow-secrets", "--label=region=eu"];
    setting.join(&flags).await;
    let (first, account) = setting.stored().await;
    account.has_rights(&["list secrets -A"], &["get pods --subresource=exec"]).await;

    let before = setting.entry().await;
    setting.join(&flags).await.said(&format!("member-{} unchanged", setting.name));
    assert_eq!(setting.entry().await, before);

    setting.join(&["--member-namespace", &shop, "--member-namespace", &blog]).await;
    let [in_shop, in_blog] = [&shop, &blog].map(|namespace| format!("list pods -n {namespace}"));
    let outside = ["list pods -n default", "list nodes", &format!("list secrets -n {shop}")];
    account.has_rights(&[&in_shop, &in_blog, "get namespaces/kube-system"], &outside).await;

    setting.join(&["--member-namespace", &shop]).await;
    account.has_rights(&[&in_shop], &[&in_blog]).await;
    let entry = setting.entry().await.unwrap();
    assert_eq!(entry["spec"]["namespaces"], json!([shop.name()]));
    assert_eq!(entry["metadata"]["labels"], Value::Null);
    assert_eq!(setting.stored().await.0, first);

    let selector = format!("-lfleetwatch.dev/member={}", setting.name);
    setting.member.kubectl().run(["delete", "serviceaccount", "-n", ACCESS, &selector]).await;
    setting.join(&[]).await;
    let (second, account) = setting.stored().await;
    assert_ne!(token(&second), token(&first));
    account.has_rights(&["list nodes"], &[]).await;
    setting.leave(&setting.member).output().await.exited(0);
}

#[tokio::test]
async fn two_hubs_join_one_cluster_apart_even_if_it_is_one_of_them() {
    let first = Setting::new().await;
    let second = Setting::between(first.member.clone(), first.member.clone(), &first.name).await;
    first.join(&[]).await;
    second.join(&[]).await;
    second.join(&[]).await;
    let ((one, kept), (other, _)) = (first.stored().await, second.stored().await);
    assert_ne!(token(&one), token(&other));

    // The member is dealt with by a second leave.
    second.program("leave").output().await.exited(0).said("stays in the member");
    assert_eq!(second.entry().await, None);
    assert_eq!(first.made_in(&first.member).await.len(), 12);
    second.leave(&first.member).output().await.exited(0);
    assert_eq!(first.made_in(&first.member).await.len(), 6);
    kept.has_rights(&["list pods -A"], &[]).await;
    first.leave(&first.member).output().await.exited(0);
}

#[tokio::test]
async fn use_credentials_stores_one_context_with_its_files_inlined() {
    let setting = Setting::new().await;
    let (user, files) = (setting.member.user().await, &setting.files);
    let ca = files.write("ca.pem", user.kubeconfig().ca().unwrap()).unwrap();
    files.write("token", format!("{}\n", user.token())).unwrap();
    let chosen = user.kubeconfig().named("chosen").with_user(json!({"tokenFile": "token"}));
    let chosen = chosen
        .with_cluster_field("certificate-authority-data", Value::Null)
        .with_cluster_field("certificate-authority", json!(ca));
    let file = files.write("both", Kubeconfig::merge([setting.member.kubeconfig(), &chosen]));
    let file = file.unwrap();
    let join = |flags: &[&str]| {
        let program = setting.program("join").flag("--member-kubeconfig", &file);
        program.args(["--member-context=chosen", "--no-wait"]).args(flags).output()
    };

    join(&[]).await.exited(1).said("add --use-credentials");
    join(&["--use-credentials"]).await.exited(0);
    let (stored, kubectl) = setting.stored().await;
    assert_eq!(stored["users"], json!([{"name": "default", "user": {"token": user.token()}}]));
    assert!(kubectl.run(["auth", "whoami"]).await.contains(user.name()));
    assert_eq!(setting.made_in(&setting.member).await, [""; 0]);

    // Without an identity to go by, the address tells the clusters apart.
    let other = testkit::shared(STREAMING).await;
    setting.joining(&other).output().await.exited(1).said("is the name of another cluster");
    let leave = setting.program("leave").flag("--member-kubeconfig", &file);
    leave.args(["--member-context=chosen"]).output().await.exited(0);
    assert_eq!(setting.made_in(&setting.hub).await, [""; 0]);
}

#[tokio::test]
async fn a_plugin_stays_on_this_machine_unless_its_credentials_are_asked_for() {
    let setting = Setting::new().await;
    let admin = setting.member.user().await;
    let _rights = admin.grant(testkit::Rule::everything()).await;
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": admin.token()}});
    let answer = setting.files.write("answer", credential.to_string()).unwrap();
    let plugin = json!({"exec": {"apiVersion": version, "command": "cat", "args": [answer]}});
    let file = setting.files.write("cloud", admin.kubeconfig().with_user(plugin).text()).unwrap();
    let join = || setting.program("join").flag("--member-kubeconfig", &file).args(["--no-wait"]);

    join().args(["--member-server=https://inner.test:6443"]).output().await.exited(0);
    let (stored, _) = setting.stored().await;
    assert_eq!(stored["clusters"][0]["cluster"]["server"], "https://inner.test:6443");
    assert_eq!(stored["users"][0]["user"]["exec"], Value::Null);
    assert_ne!(token(&stored), admin.token());

    join().args(["--use-credentials"]).output().await.exited(0).said("--exec-policy");
    assert_eq!(setting.stored().await.0["users"][0]["user"]["exec"]["command"], "cat");
    setting.leave(&setting.member).output().await.exited(0);
    assert_eq!(setting.made_in(&setting.member).await, [""; 0]);
}

#[tokio::test]
async fn a_dry_run_prints_valid_objects_without_credentials_and_makes_none() {
    let setting = Setting::new().await;
    let yaml = setting.join(&["--dry-run", "--member-namespace=default"]).await.stdout;
    let (member, hub) = yaml.split_once("# In the hub").unwrap();
    let rehearse = ["apply", "--dry-run=client", "--output=name", "--filename=-"];
    let names = setting.member.kubectl().run_with_input(rehearse, member).await;
    for kind in
        ["serviceaccount/", "secret/", "clusterrole.", "clusterrolebinding.", "rolebinding."]
    {
        assert!(names.lines().any(|name| name.starts_with(kind)), "{names}");
    }
    let names = setting.hub.kubectl().run_with_input(rehearse, &format!("#{hub}")).await;
    let name = &setting.name;
    assert_eq!(names, format!("secret/member-{name}\nmembercluster.fleetwatch.dev/{name}\n"));

    let yaml = setting.join(&["--dry-run", "--use-credentials"]).await.stdout;
    assert!(!yaml.contains("\ndata:") && !yaml.contains("ServiceAccount"), "{yaml}");
    assert_eq!(setting.entry().await, None);
    assert_eq!(setting.made_in(&setting.hub).await, [""; 0]);
    assert_eq!(setting.made_in(&setting.member).await, [""; 0]);
}

#[tokio::test]
async fn a_token_that_will_expire_is_announced_and_renewed_by_a_refresh() {
    let flag = "--service-account-max-token-expiration=2h";
    let member = ControlPlane::builder().flag(flag).start().await;
    let hub = testkit::shared(testkit::HUB).await;
    let setting = Setting::between(hub, member.clone(), &testkit::unique("capped")).await;
    setting.join(&[]).await.said("join --refresh before");
    let (first, _) = setting.stored().await;
    setting.join(&["--refresh"]).await.said("join --refresh before");
    assert_ne!(token(&setting.stored().await.0), token(&first));
    setting.leave(&member).output().await.exited(0);
}

#[tokio::test]
async fn pass_through_grants_just_those_subresources_and_a_refresh_keeps_them() {
    let setting = Setting::new().await;
    let opted_in = async || {
        setting.entry().await.unwrap()["metadata"]["annotations"]["fleetwatch.dev/pass-through"]
            .take()
    };
    let [log, exec, attach, forward] =
        ["get log", "create exec", "get attach", "create portforward"]
            .map(|right| right.replace(' ', " pods --subresource="));
    setting.join(&["--pass-through=logs"]).await;
    let (_, account) = setting.stored().await;
    account.has_rights(&[&log], &[&exec, &attach, &forward]).await;

    setting.join(&["--pass-through=exec,logs", "--yes"]).await.said("open streams to pods: exec");
    setting.join(&["--refresh"]).await;
    assert_eq!(opted_in().await, "logs,exec");
    let denied = [&forward, "get pods --subresource=proxy", "create pods", "list secrets"];
    account.has_rights(&[&log, &exec, &attach], &denied).await;

    setting.join(&[]).await;
    assert_eq!(opted_in().await, Value::Null);
    account.has_rights(&[], &[&log, &exec]).await;
}
