//! `join --refresh`.

use serde_json::json;
use testkit::STREAMING;

use super::{
    fixture::{ACCESS, Setting},
    token,
};

impl Setting {
    /// Deletes what `join` made of these kinds in the member.
    async fn delete_in_member(&self, kinds: &str, namespace: &str) {
        let selector = format!("-lfleetwatch.dev/member={}", self.name);
        self.member.kubectl().run(["delete", kinds, "-n", namespace, &selector]).await;
    }
}

#[tokio::test]
async fn a_refresh_grants_a_new_group_and_keeps_everything_else() {
    let setting = Setting::new().await;
    let shop = setting.member.namespace().await;
    setting.join(&["--member-namespace", &shop]).await;
    let (_, account) = setting.stored().await;
    let elsewhere = "--member-server=https://inner.test:6443";
    setting.join(&["--member-namespace", &shop, "--label=region=eu", elsewhere]).await;
    let before = (setting.entry().await, setting.stored().await.0);

    let crd = setting.member.crd().await;
    let widgets = format!("watch {} -n {shop}", crd.name());
    let planned = setting.join(&["--refresh", "--dry-run"]).await.stdout;
    assert!(planned.contains(crd.group()), "{planned}");
    account.has_rights(&[], &[&widgets]).await;

    let refreshed = setting.join(&["--refresh"]).await;
    assert_eq!(refreshed.stdout, format!("{} is refreshed\n", setting.name));
    assert!(!refreshed.stderr.contains("warning"), "{}", refreshed.stderr);
    let denied = ["list pods -n default", &format!("list secrets -n {shop}")];
    account.has_rights(&[&widgets], &denied).await;
    assert_eq!((setting.entry().await, setting.stored().await.0), before);

    // This is how the manual says to replace a token.
    setting.delete_in_member("serviceaccounts", ACCESS).await;
    setting.join(&["--refresh"]).await;
    let (renewed, _) = setting.stored().await;
    assert_ne!(token(&renewed), token(&before.1));
    assert_eq!(renewed["clusters"], before.1["clusters"]);
    let direct = setting.member.kubeconfig().with_token(token(&renewed)).text();
    let direct = testkit::Kubectl::new(setting.files.write("renewed", direct).unwrap());
    direct.has_rights(&[&widgets], &denied).await;
    setting.leave(&setting.member).output().await.exited(0);
}

#[tokio::test]
async fn a_refresh_keeps_the_right_to_secrets_unless_the_role_that_shows_it_is_gone() {
    let setting = Setting::new().await;
    setting.join(&["--allow-secrets"]).await;
    setting.join(&["--refresh"]).await;
    let (_, account) = setting.stored().await;
    account.has_rights(&["get secrets -A"], &[]).await;

    setting.delete_in_member("clusterroles,clusterrolebindings", ACCESS).await;
    setting.join(&["--refresh"]).await.said("without Secrets").said("so far it reads nothing");
    account.has_rights(&["list pods -A"], &["list secrets -A"]).await;
    setting.leave(&setting.member).output().await.exited(0);
}

#[tokio::test]
async fn a_confined_account_stays_confined_whatever_has_become_of_its_namespaces() {
    let setting = Setting::new().await;
    let (shop, blog) = tokio::join!(setting.member.namespace(), setting.member.namespace());
    setting.join(&["--member-namespace", &shop, "--member-namespace", &blog]).await;
    let (_, account) = setting.stored().await;
    let [in_shop, in_blog] = [&shop, &blog].map(|namespace| format!("list pods -n {namespace}"));
    let watch = async |namespaces: &[&str]| {
        setting.hub.patch(&setting.reference(), json!({"spec": {"namespaces": namespaces}})).await;
    };

    setting.delete_in_member("rolebindings", &blog).await;
    setting.join(&["--refresh"]).await.said(&format!("lets the hub read the namespace {blog}"));
    watch(&[]).await;
    setting.join(&["--refresh"]).await;
    account.has_rights(&[&in_shop, &in_blog], &["list pods -A"]).await;

    watch(&["absent"]).await;
    setting.delete_in_member("rolebindings", &shop).await;
    setting.delete_in_member("rolebindings", &blog).await;
    setting.join(&["--refresh"]).await.said("has no namespace absent");
    account.has_rights(&[], &[&in_shop, "list pods -A"]).await;
    setting.leave(&setting.member).output().await.exited(0);
}

#[tokio::test]
async fn a_refresh_leaves_credentials_of_your_own_in_the_hub() {
    let setting = Setting::new().await;
    setting.join(&["--use-credentials"]).await;
    assert!(setting.join(&["--refresh"]).await.stdout.contains("nothing to refresh"));
    assert_eq!(setting.made_in(&setting.member).await, [""; 0]);

    // The MemberCluster goes on naming the account, so that `leave` can remove it.
    setting.join(&[]).await;
    setting.join(&["--use-credentials"]).await;
    let (own, _) = setting.stored().await;
    setting.join(&["--refresh"]).await;
    assert_eq!(setting.stored().await.0, own);
    setting.leave(&setting.member).output().await.exited(0);
}

#[tokio::test]
async fn a_refresh_says_why_it_cannot_keep_what_a_member_was_joined_with() {
    let (setting, other) = tokio::join!(Setting::new(), testkit::shared(STREAMING));
    let refresh = |member| setting.joining(member).args(["--refresh", "--no-wait"]).output();
    refresh(&setting.member).await.exited(1).said("join it without --refresh");
    assert_eq!(setting.made_in(&setting.member).await, [""; 0]);

    setting.join(&[]).await;
    refresh(&other).await.exited(1).said("is not the cluster that was joined");
    assert_eq!(setting.made_in(&other).await, [""; 0]);

    let secret = format!("secret/member-{}", setting.name);
    setting.hub.kubectl().run(["delete", &secret, "-n", &setting.namespace]).await;
    refresh(&setting.member).await.exited(1).said("has lost the kubeconfig");

    let account = json!({"fleetwatch.dev/joined-account": "fleetwatch-access/of-another-hub"});
    setting.hub.patch(&setting.reference(), json!({"metadata": {"annotations": account}})).await;
    refresh(&setting.member).await.exited(1).said("needs another account");
    setting.leave(&setting.member).output().await.exited(0);
}
