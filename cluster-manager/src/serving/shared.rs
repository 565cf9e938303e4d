//! One certificate for all replicas, kept in a Secret of the hub.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::{Args, authority::Authority, tls::Identity};
use crate::remote::{self, Remote};

const CHAIN: &str = "tls.crt";
const KEY: &str = "tls.key";
const CA: &str = "ca.crt";
/// Only a certificate that was made here has these two.
const CA_KEY: &str = "ca.key";
const NAMES: &str = "names";

type Data = BTreeMap<String, ByteString>;

impl Args {
    /// Serves with the certificate in a Secret, which the first replica to find it empty fills.
    pub(crate) async fn share_certificate(
        &mut self,
        hub: &Remote,
        namespace: &str,
        name: &str,
    ) -> Result<()> {
        let identity = obtain(hub, namespace, name, &self.names()).await;
        self.shared = Some(identity.with_context(|| format!("cannot use --tls-secret {name}"))?);
        Ok(())
    }
}

async fn obtain(hub: &Remote, namespace: &str, name: &str, names: &[String]) -> Result<Identity> {
    loop {
        // Creating it here would take the right to create any Secret.
        let mut secret = hub.get::<Secret>(Some(namespace), name).await?.with_context(|| {
            format!("create it with: kubectl -n {namespace} create secret generic {name}")
        })?;
        let data = secret.data.get_or_insert_default();
        let (is_new, identity) = (fill(data, names.to_vec())?, identity(data)?);
        // A conflict means that another replica was first, and its certificate stands.
        if !is_new || remote::unless(409, hub.replace(&secret).await)?.is_some() {
            return Ok(identity);
        }
    }
}

/// Issues a certificate if there is none, or if ours is for other names, and says whether it did.
/// The authority is kept, so that clients go on trusting the gateway.
fn fill(data: &mut Data, names: Vec<String>) -> Result<bool> {
    let listed = names.join("\n");
    let authority = match (text(data, CHAIN), text(data, NAMES)) {
        (None, _) => Authority::generate()?,
        (Some(_), Some(issued)) if issued != listed => {
            let saved = [CA, CA_KEY].map(|key| text(data, key).unwrap_or_default());
            Authority::parse(&saved.concat()).context("its authority is damaged")?
        }
        (Some(_), _) => return Ok(false),
    };
    let (chain, key) = authority.sign(names)?;
    let values = [
        (CHAIN, chain.pem()),
        (KEY, key.serialize_pem()),
        (CA_KEY, authority.key.serialize_pem()),
        (CA, authority.certificate),
        (NAMES, listed),
    ];
    data.extend(values.map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes()))));
    Ok(true)
}

fn identity(data: &Data) -> Result<Identity> {
    let pem = |key| text(data, key).unwrap_or_default();
    // The parser's own errors can quote the key.
    let chain = CertificateDer::pem_slice_iter(pem(CHAIN).as_bytes()).collect::<Result<_, _>>();
    let chain = chain.map_err(|_| anyhow!("{CHAIN} is not a certificate in PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(pem(KEY).as_bytes())
        .map_err(|_| anyhow!("{KEY} is not an unencrypted key in PEM"))?;
    let ca = text(data, CA).unwrap_or(pem(CHAIN));
    Identity::new(chain, key, ca.to_owned()).context("its certificate and key do not work together")
}

fn text<'a>(data: &'a Data, key: &str) -> Option<&'a str> {
    str::from_utf8(&data.get(key)?.0).ok().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &[&str]) -> Vec<String> {
        names.iter().copied().map(str::to_owned).collect()
    }

    #[test]
    fn new_names_get_a_new_certificate_from_the_same_authority() {
        let mut data = Data::new();
        assert!(fill(&mut data, names(&["a.test"])).unwrap());
        let first = data.clone();
        assert!(!fill(&mut data, names(&["a.test"])).unwrap());
        assert!(data == first);
        assert!(fill(&mut data, names(&["a.test", "b.test"])).unwrap());
        assert!(data[CA] == first[CA] && data[CHAIN] != first[CHAIN]);
    }

    #[test]
    fn a_certificate_from_elsewhere_is_never_replaced() {
        let mut data = Data::from([(CHAIN.to_owned(), ByteString(b"theirs".to_vec()))]);
        assert!(!fill(&mut data, names(&["a.test"])).unwrap());
        assert_eq!(data.len(), 1);
    }
}
