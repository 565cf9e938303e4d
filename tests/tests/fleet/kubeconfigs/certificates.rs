//! The certificates and keys that kubectl takes, and what is said of the others.

use fleetwatch::Reason;
use serde_json::Value;
use testkit::{
    ControlPlane, Identity, Kubeconfig,
    openssl::{self, Request},
};

use super::bench::Bench;
use crate::transport::assert_says;

const HOST: &str = "api.cluster.test";

/// What a server presents, and the authority that a kubeconfig names for it, if any.
type Served = (Identity, Option<String>);

fn server() -> Request {
    Request::new("server").extension("subjectAltName=DNS:*.cluster.test")
}

/// Has each request signed by the one before it. The first is the trusted authority.
fn chain<const N: usize>(requests: [Request; N]) -> Served {
    let root = requests[0].self_signed();
    let (mut last, mut presented) = (root.clone(), String::new());
    for request in &requests[1..] {
        last = request.signed_by(&last);
        presented.insert_str(0, &last.certificate);
    }
    let certificate = if N == 1 { last.certificate } else { presented };
    (Identity { certificate, key: last.key }, Some(root.certificate))
}

/// Starts a server that presents each certificate under a name of its own, with a kubeconfig for each.
async fn serve(bench: &Bench, cases: &[(&str, Served)]) -> (ControlPlane, Vec<Kubeconfig>) {
    let name = |index| format!("{index}{HOST}");
    let mut builder = ControlPlane::builder();
    for (index, (_, (identity, _))) in cases.iter().enumerate() {
        let file = bench.write(&name(index), identity.certificate.clone() + &identity.key);
        builder =
            builder.flag(format!("--tls-sni-cert-key={0},{0}:{1}", file.display(), name(index)));
    }
    let plane = builder.start().await;
    let kubeconfigs = cases.iter().enumerate().map(|(index, (_, (_, authority)))| {
        let named = plane.kubeconfig().with_cluster_field("tls-server-name", name(index));
        match authority {
            Some(authority) => named.with_ca(authority),
            None => named
                .with_cluster_field("certificate-authority-data", Value::Null)
                .with_cluster_field("insecure-skip-tls-verify", true),
        }
    });
    let kubeconfigs = kubeconfigs.collect();
    (plane, kubeconfigs)
}

fn also_an_authority() -> Request {
    server().extension("basicConstraints=critical,CA:TRUE")
}

#[tokio::test]
async fn servers_that_kubectl_trusts_are_trusted() {
    let (bench, ca) = (Bench::new(), Request::authority);
    let (any_use, policy) =
        ("extendedKeyUsage=anyExtendedKeyUsage", "certificatePolicies=critical,2.5.29.32.0");
    let pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest";
    let pinned = server().signed_by(&ca().self_signed());
    let cases = [
        ("a P-521 authority", chain([ca().key("P-521"), server()])),
        ("a P-521 key", chain([ca(), server().key("P-521")])),
        ("P-256 with SHA-512", chain([ca(), server().options("-sha512")])),
        ("P-384 with SHA-512", chain([ca().key("P-384"), server().options("-sha512")])),
        ("Ed25519", chain([ca().key("Ed25519"), server().key("Ed25519")])),
        ("RSA-PSS", chain([ca().key("RSA-2048"), server().options(pss)])),
        ("an authority of X.509 version 1", chain([Request::new("old"), server()])),
        ("CA:TRUE", chain([ca(), also_an_authority()])),
        ("CA:TRUE below an intermediate", chain([ca(), ca(), also_an_authority()])),
        ("CA:TRUE, signed by itself", chain([also_an_authority()])),
        ("CA:TRUE, signed by itself with SHA-1", chain([also_an_authority().options("-sha1")])),
        (
            "any extended key usage",
            chain([ca(), ca().extension(any_use), server().extension(any_use)]),
        ),
        ("critical policies", chain([ca(), ca().extension(policy), server().extension(policy)])),
        ("the server's own certificate", (pinned.clone(), Some(pinned.certificate))),
        ("version 1, unverified", (Request::new("old").self_signed(), None)),
        ("a short RSA key, unverified", (server().key("RSA-1024").self_signed(), None)),
    ];
    let (_plane, kubeconfigs) = serve(&bench, &cases).await;
    let mut refused = Vec::new();
    for ((form, _), kubeconfig) in cases.iter().zip(kubeconfigs) {
        let (ours, theirs) = bench.read(kubeconfig.text()).await;
        theirs.unwrap_or_else(|error| panic!("kubectl refuses {form}: {error}"));
        refused.extend(ours.err().map(|error| format!("{form}: {error}")));
    }
    assert!(refused.is_empty(), "{refused:#?}");
}

#[tokio::test]
async fn servers_that_kubectl_refuses_are_refused_in_plain_words() {
    let (bench, ca, leaf) = (Bench::new(), Request::authority, also_an_authority);
    let twin = Request::new("twin").extension("basicConstraints=critical,CA:TRUE");
    let forged = (leaf().signed_by(&twin.self_signed()), Some(twin.self_signed().certificate));
    let stranger = (leaf().self_signed(), Some(ca().self_signed().certificate));
    let elsewhere = "nameConstraints=critical,permitted;DNS:elsewhere.test";
    let last_ca = Request::new("last").extension("basicConstraints=critical,CA:TRUE,pathlen:0");
    let cases = [
        ("not signed by", forged),
        ("not signed by", stranger),
        ("expired", chain([ca(), leaf().options("-days -1")])),
        ("expired", chain([leaf().options("-days -1")])),
        ("set tls-server-name", chain([ca(), ca().extension("subjectAltName=DNS:other.test")])),
        ("no subject alternative name", chain([ca(), ca()])),
        ("may not sign", chain([ca().extension(elsewhere), leaf()])),
        ("may not sign", chain([ca(), Request::server("other.test"), leaf()])),
        ("may not sign", chain([ca(), last_ca, ca(), leaf()])),
        ("not meant for servers", chain([ca(), leaf().extension("extendedKeyUsage=clientAuth")])),
        ("critical extension", chain([ca(), leaf().extension("1.2.3.4=critical,ASN1:NULL")])),
        ("SHA-1", chain([ca(), leaf().options("-sha1")])),
    ];
    let (_plane, kubeconfigs) = serve(&bench, &cases).await;
    for ((words, _), kubeconfig) in cases.iter().zip(kubeconfigs) {
        let (ours, theirs) = bench.read(kubeconfig.text()).await;
        assert!(theirs.is_err(), "kubectl accepts a case of {words:?}");
        assert_says(&ours.unwrap_err(), Reason::Unreachable, words);
    }
}

#[tokio::test]
async fn client_keys_are_read_whatever_their_label_says() {
    let (bench, plane) = (Bench::new(), ControlPlane::start().await);
    let mut refused = Vec::new();
    for (kind, conversions) in [
        ("RSA-2048", &["pkey", "pkey -traditional"][..]),
        ("P-256", &["pkey", "ec", "ec -no_public"]),
        ("P-521", &["pkey", "ec"]),
        ("Ed25519", &["pkey"]),
    ] {
        let identity = Request::new("carol").key(kind).signed_by(&plane.client_ca().identity());
        for conversion in conversions {
            let key = openssl::run(&format!("{conversion} -in key"), &[("key", &identity.key)]);
            let body: Vec<_> = key.lines().filter(|line| !line.starts_with('-')).collect();
            for label in ["PRIVATE KEY", "RSA PRIVATE KEY", "ECDSA PRIVATE KEY"] {
                let key = format!(
                    "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
                    body.join("\n")
                );
                let kubeconfig =
                    plane.kubeconfig().with_identity(&Identity { key, ..identity.clone() });
                let form = format!("{kind} from `openssl {conversion}` as {label}");
                let (ours, theirs) = bench.read(kubeconfig.text()).await;
                let theirs =
                    theirs.unwrap_or_else(|error| panic!("kubectl refuses {form}: {error}"));
                assert_eq!(theirs.username.as_deref(), Some("carol"));
                refused.extend((ours != Ok(theirs)).then(|| format!("{form}: {ours:?}")));
            }
        }
    }
    assert!(refused.is_empty(), "{refused:#?}");
}

#[tokio::test]
async fn a_key_that_cannot_be_used_is_refused_with_the_way_out() {
    let bench = Bench::new();
    let short = chain([Request::authority(), server().key("RSA-1024")]);
    let short_ca = chain([Request::authority().key("RSA-1024"), server()]);
    let (plane, kubeconfigs) = serve(&bench, &[("", short), ("", short_ca)]).await;
    for kubeconfig in kubeconfigs {
        let error = bench.read(kubeconfig.text()).await.0.unwrap_err();
        assert_says(&error, Reason::Unreachable, "under 2048 bits");
    }

    let issue = |kind| Request::new("carol").key(kind).signed_by(&plane.client_ca().identity());
    let encrypted = |options| {
        let Identity { certificate, key } = issue("P-256");
        let arguments = format!("pkey -in key -aes128 -passout pass:secret {options}");
        Identity { certificate, key: openssl::run(&arguments, &[("key", &key)]) }
    };
    for (words, identity) in [
        ("2048 to 8192 bits", issue("RSA-1024")),
        ("is encrypted; decrypt it", encrypted("")),
        ("is encrypted; decrypt it", encrypted("-traditional")),
    ] {
        let error = bench.read(plane.kubeconfig().with_identity(&identity).text()).await.0;
        assert_says(&error.unwrap_err(), Reason::InvalidKubeconfig, words);
    }
}
