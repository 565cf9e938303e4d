//! The library in a program that has installed ring, which lacks some of the algorithms of aws-lc.
//!
//! A process has one crypto provider, so this cannot be a module of another test program.

use fleetwatch_tests::connection;
use testkit::{ControlPlane, Kubeconfig, Scratch, openssl::Request};
use tokio_rustls::rustls::crypto;

async fn version(kubeconfig: &Kubeconfig) -> Result<(), String> {
    let answer = connection(kubeconfig).client().apiserver_version().await;
    answer.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn ring_connects_and_names_the_feature_for_what_it_lacks() {
    #[allow(deprecated, reason = "it is the library's default")]
    crypto::ring::default_provider().install_default().expect("no provider yet");
    let (folder, authority) =
        (Scratch::new().expect("make a folder"), Request::authority().self_signed());
    let mut builder = ControlPlane::builder();
    for (host, request) in [
        ("ca.test", Request::server("ca.test").extension("basicConstraints=CA:TRUE")),
        ("p521.test", Request::server("p521.test").key("P-521")),
        ("sha512.test", Request::server("sha512.test").options("-sha512")),
    ] {
        let identity = request.signed_by(&authority);
        let file = folder.write(host, identity.certificate + &identity.key).expect("write a file");
        builder = builder.flag(format!("--tls-sni-cert-key={0},{0}:{host}", file.display()));
    }
    let plane = builder.start().await;
    let at = |host| {
        plane
            .kubeconfig()
            .with_ca(&authority.certificate)
            .with_cluster_field("tls-server-name", host)
    };
    let with_key = |kind| {
        let identity = Request::new("carol").key(kind).signed_by(&plane.client_ca().identity());
        plane.kubeconfig().with_identity(&identity)
    };

    for kubeconfig in [at("ca.test"), with_key("P-256")] {
        assert_eq!(version(&kubeconfig).await, Ok(()));
    }
    for kubeconfig in [at("p521.test"), at("sha512.test"), with_key("P-521")] {
        let error = version(&kubeconfig).await.expect_err("ring cannot do this");
        assert!(error.contains("the feature aws-lc-rs"), "{error}");
    }
}
