//! What release 0.1.0 leaves for `run`. Later ones must open it, so never edit it.

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde_json::json;
use testkit::{Kubectl, Rule, eventually};

use super::fixture::{Hub, NAMESPACE};
use crate::{
    server::Server,
    stored::{authority, authority_params},
};

#[tokio::test]
async fn the_tls_secret_keeps_its_certificate_and_its_authority() {
    let (hub, (ca, ca_key)) = (Hub::start().await, authority());
    let names = ["127.0.0.1", "::1", "localhost"];
    let mut leaf = CertificateParams::new(names.map(str::to_owned)).unwrap();
    leaf.distinguished_name.push(DnType::CommonName, "fleetwatch-gateway");
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let issuer = Issuer::new(authority_params(), KeyPair::from_pem(&ca_key).unwrap());
    let key = KeyPair::generate().unwrap();
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "Opaque",
        "metadata": {"namespace": NAMESPACE, "name": "cluster-manager-tls"},
        "stringData": {
            "tls.crt": leaf.signed_by(&key, &issuer).unwrap().pem(),
            "tls.key": key.serialize_pem(),
            "ca.crt": ca,
            "ca.key": ca_key,
            "names": names.join("\n"),
        },
    });
    let stored = hub.apply(&secret).await;
    let seat = hub.seat().await;
    let _grant =
        seat.user.grant(Rule::new(&["get", "update"], "", "secrets").within(NAMESPACE)).await;
    let run = || seat.program().flag("--tls-secret", "cluster-manager-tls");
    let is_trusted_as = async |server: &Server, name: &str| {
        let kubeconfig = seat.user.kubeconfig().via(server.gateway).with_ca(&ca);
        let text = kubeconfig.with_cluster_field("tls-server-name", name).text();
        let kubectl = Kubectl::new(seat.files.write(name, text).unwrap());
        let ask = || kubectl.output(["get", "--raw=/version"]);
        eventually("the gateway's version", ask, |output| output.status.success()).await;
    };

    let server = Server::listening(run()).await;
    is_trusted_as(&server, "localhost").await;
    assert_eq!(hub.fetch(&secret).await.unwrap()["data"], stored["data"]);
    server.running.terminate().await.exited(0);

    // A further name takes a new certificate, which the stored key has to sign.
    let server = Server::listening(run().flag("--tls-san", "fleet.test")).await;
    is_trusted_as(&server, "fleet.test").await;
}
