//! What release 0.1.0 leaves on disk and in clusters. Later ones must open it, so never edit it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::{Value, json};
use testkit::{HUB, Kubectl, PAGED, Port, unique};

use crate::{members::Members, program::Program, server::Server};

/// The name and the rights of the gateway's authority.
pub(crate) fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "fleetwatch-gateway-ca");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    params
}

/// The certificate and the key of a new authority, in PEM.
pub(crate) fn authority() -> (String, String) {
    let key = KeyPair::generate().unwrap();
    (authority_params().self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn a_written_kubeconfig_and_its_authority_are_taken_over() {
    let (members, port, (ca, key)) = (Members::new().await, Port::reserve().unwrap(), authority());
    let kubeconfig = include_str!("stored/kubeconfig.yaml")
        .replace("$URL", &format!("https://{}", port.address()))
        .replace("$CA", &STANDARD.encode(&ca))
        .replace("$TOKEN", &"af".repeat(32));
    let saved =
        format!("The private CA of a Fleetwatch gateway. Do not share this file.\n{ca}{key}");
    let [copy, ..] = [("copy", &kubeconfig), ("fleet", &kubeconfig), ("fleet.ca-key.pem", &saved)]
        .map(|(name, text)| {
            let file = members.scratch.write(name, text).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
            file
        });

    let _server = Server::ready(members.serve_at("cm", &port.address().to_string())).await;
    let (kubectl, ns) = (Kubectl::new(copy), members.namespace.name());
    assert!(kubectl.run(["get", "cm", "-A"]).await.contains("us-east"));
    kubectl.run(["--context=fleet-qualified", "get", "cm", "settings@eu", "-n", ns]).await;
    let parse = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
    // It gains the view and the members that it lacked, and nothing else changes.
    let mut now = parse(&fs::read_to_string(members.written()).unwrap());
    for list in ["clusters", "contexts"] {
        for gained in ["fleet/us-east", "fleet/eu", "fleet-partitioned"] {
            assert_eq!(now[list].as_array_mut().unwrap().pop().unwrap()["name"], gained);
        }
    }
    assert_eq!(now, parse(&kubeconfig));
    let (in_eu, kubectl) = (format!("--namespace={ns}@eu"), Kubectl::new(members.written()));
    kubectl.run(["--context=fleet-partitioned", "get", "cm", "settings", &in_eu]).await;
}

#[tokio::test]
async fn leave_recognises_what_join_has_put_in_the_hub() {
    let (hub, name) = (testkit::shared(HUB).await, unique("eu"));
    for crd in fleetwatch_hub::crds() {
        hub.wait_for_crd(&hub.apply(crd).await).await;
    }
    let (home, secret) = (hub.namespace().await, format!("member-{name}"));
    let annotations = json!({
        "fleetwatch.dev/joined-hub-namespace": home.name(),
        "fleetwatch.dev/joined-server": "https://eu.example.com",
        "fleetwatch.dev/joined-cluster-id": unique("uid"),
        "fleetwatch.dev/joined-account": "fleetwatch-access/fleetwatch-eu-0123abcd",
    });
    let entry = json!({
        "apiVersion": "fleetwatch.dev/v1alpha1", "kind": "MemberCluster",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"kubeconfigSecretRef": {"name": secret}},
    });
    let labels = json!({
        "app.kubernetes.io/managed-by": "cluster-manager-join",
        "fleetwatch.dev/hub": "0123abcd",
        "fleetwatch.dev/member": name,
    });
    let metadata = json!({"namespace": home.name(), "name": secret, "labels": labels});
    let secret =
        hub.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
    hub.apply(&entry).await;

    let leave = Program::new(["leave", &name, "--hub-namespace", home.name()]);
    let outcome = leave.flag("--hub-kubeconfig", hub.kubeconfig_path()).output().await;
    outcome.exited(0).said("ServiceAccount fleetwatch-access/fleetwatch-eu-0123abcd stays");
    assert_eq!((hub.fetch(&entry).await, hub.fetch(&secret).await), (None, None));
}

#[tokio::test]
async fn leave_recognises_what_join_has_put_in_a_member() {
    const ACCESS: &str = "fleetwatch-access";
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let (hub, member) = tokio::join!(testkit::shared(HUB), testkit::shared(PAGED));
    for crd in fleetwatch_hub::crds() {
        hub.wait_for_crd(&hub.apply(crd).await).await;
    }
    let (home, shop, name) = (hub.namespace().await, member.namespace().await, unique("eu"));
    let home_object = hub.get(&format!("/api/v1/namespaces/{home}")).await;
    let hub_id = home_object["metadata"]["uid"].as_str().unwrap();
    let labels = json!({
        "app.kubernetes.io/managed-by": "cluster-manager-join",
        "fleetwatch.dev/hub": hub_id,
        "fleetwatch.dev/member": name,
    });
    let account = format!("fleetwatch-{name}-{}", &hub_id[..8]);
    let (discovery, read) = (format!("{account}-discovery"), format!("{account}-read"));
    let object = |api_version: &str, kind: &str, namespace: Option<&str>, name: &str| {
        let mut metadata = json!({"name": name, "labels": labels});
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    };
    let binding = |kind: &str, namespace: Option<&str>, role: &str| {
        let mut binding = object(RBAC, kind, namespace, role);
        binding["roleRef"] =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        binding["subjects"] =
            json!([{"kind": "ServiceAccount", "namespace": ACCESS, "name": account}]);
        binding
    };
    let mut token = object("v1", "Secret", Some(ACCESS), &account);
    token["type"] = "kubernetes.io/service-account-token".into();
    token["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": account});
    let made = [
        object("v1", "ServiceAccount", Some(ACCESS), &account),
        token,
        object(RBAC, "ClusterRole", None, &discovery),
        object(RBAC, "ClusterRole", None, &read),
        binding("ClusterRoleBinding", None, &discovery),
        binding("RoleBinding", Some(shop.name()), &read),
    ];
    let kubectl = member.kubectl();
    // Other tests join this member too, so the namespace may exist already.
    kubectl.output(["create", "namespace", ACCESS]).await;
    for object in &made {
        member.apply(object).await;
    }

    let leave = Program::new(["leave", &name, "--hub-namespace", home.name()])
        .flag("--hub-kubeconfig", hub.kubeconfig_path())
        .flag("--member-kubeconfig", member.kubeconfig_path());
    leave.output().await.exited(0);
    for object in &made {
        assert_eq!(member.fetch(object).await, None);
    }
}
