//! The certificates, keys and tokens that a kubeconfig holds or names. All of this blocks.

use std::{path::Path, sync::Arc};

use http::HeaderValue;
use rustls::sign::CertifiedKey;

use crate::{
    Error,
    connect::{
        invalid,
        profile::{Authority, ClientCertificate, Pem, Profile, bearer},
        text::{decode, read_limited},
        tls::{self, Certificates, Roots},
    },
};

type ParseCertificates = fn(&[u8]) -> Result<Certificates, &'static str>;

pub(super) struct Loaded {
    pub(super) roots: Roots,
    pub(super) identity: Option<Arc<CertifiedKey>>,
    pub(super) authorization: Option<HeaderValue>,
    /// For each part that keeps its previous value, why its file could not be read.
    problems: Vec<Error>,
}

pub(super) fn are_named_by(profile: &Profile) -> bool {
    let is_file = |pem: &Pem| matches!(pem, Pem::File(_));
    profile.login.token_file.is_some()
        || matches!(&profile.authority, Authority::Certificates(pem) if is_file(pem))
        || profile
            .login
            .certificate
            .as_ref()
            .is_some_and(|pair| is_file(&pair.chain) || is_file(&pair.key))
}

/// Reads everything. A part that cannot be read keeps its `previous` value, if it has one; a
/// certificate and its key are one part, because they are rarely replaced in the same instant.
pub(super) fn load(profile: &Profile, previous: Option<&Loaded>) -> Result<Loaded, Error> {
    let login = &profile.login;
    let mut problems = Vec::new();
    // kubectl accepts a bundle that is cut short, and so does the first reading here. Later such a
    // file is probably half-written, so the previous content is kept.
    let parse = if previous.is_some() { tls::whole_certificates } else { tls::certificates };
    let roots = or_keep(
        roots(&profile.authority, parse),
        previous.map(|old| old.roots.clone()),
        &mut problems,
    )?;
    let identity = login.certificate.as_ref().map(|pair| identity(pair, parse)).transpose();
    let identity = or_keep(identity, previous.map(|old| old.identity.clone()), &mut problems)?;
    let authorization = match &login.token_file {
        Some(file) => {
            let old = previous.map_or(&login.authorization, |old| &old.authorization).clone();
            Some(or_keep(token(file), old, &mut problems)?)
        }
        None => login.authorization.clone(),
    };
    for problem in
        problems.iter().filter(|problem| previous.is_none_or(|old| !old.problems.contains(problem)))
    {
        tracing::warn!(server = %profile.server.address, %problem, "keeping the last good credentials");
    }
    Ok(Loaded { roots, identity, authorization, problems })
}

fn or_keep<T>(
    new: Result<T, Error>,
    old: Option<T>,
    problems: &mut Vec<Error>,
) -> Result<T, Error> {
    new.or_else(|error| {
        problems.push(error.clone());
        old.ok_or(error)
    })
}

pub(super) fn roots(authority: &Authority, parse: ParseCertificates) -> Result<Roots, Error> {
    match authority {
        Authority::System => Ok(Roots::System),
        Authority::Nobody => Ok(Roots::Unchecked),
        Authority::Certificates(pem) => {
            read(pem, "certificate-authority", parse).map(Roots::Certificates)
        }
    }
}

fn identity(
    pair: &ClientCertificate,
    parse: ParseCertificates,
) -> Result<Arc<CertifiedKey>, Error> {
    let chain = read(&pair.chain, "client-certificate", parse)?;
    tls::identity(&chain, read(&pair.key, "client-key", tls::private_key)?)
}

fn token(file: &Path) -> Result<HeaderValue, Error> {
    read_file(file, "tokenFile", |bytes| bearer(&decode(bytes)?))
}

pub(super) fn read<T>(
    pem: &Pem,
    field: &str,
    parse: impl Fn(&[u8]) -> Result<T, &'static str>,
) -> Result<T, Error> {
    match pem {
        Pem::Inline(bytes) => {
            parse(bytes).map_err(|fault| invalid(format!("{field}-data {fault}")))
        }
        // A file that is not text can still hold PEM blocks among other bytes.
        Pem::File(file) => read_file(file, field, |bytes| {
            decode(bytes).map_or_else(|_| parse(bytes), |text| parse(text.as_bytes()))
        }),
    }
}

fn read_file<T>(
    file: &Path,
    field: &str,
    parse: impl Fn(&[u8]) -> Result<T, &'static str>,
) -> Result<T, Error> {
    let name = file.display();
    let bytes = read_limited(file)
        .map_err(|error| invalid(format!("{field}: cannot read {name}: {error}")))?;
    parse(&bytes).map_err(|fault| invalid(format!("{field}: {name} {fault}")))
}

#[cfg(test)]
mod tests {
    use testkit::Scratch;

    use super::*;
    use crate::connect::{
        address::Address,
        profile::{Login, Server},
    };

    #[test]
    fn a_bundle_that_is_cut_short_does_not_replace_a_whole_one() {
        let folder = Scratch::new().unwrap();
        let [first, second] = [(); 2].map(|()| testkit::Authority::generate().pem());
        let (address, _) = Address::parse("https://eu.test").unwrap();
        let profile = Profile {
            server: Server { address, tls_name: None, proxy: None },
            authority: Authority::Certificates(Pem::File(
                folder.write("ca", first.clone() + &second).unwrap(),
            )),
            login: Login::default(),
            impersonation: Vec::new(),
            disable_compression: false,
        };
        let whole = load(&profile, None).unwrap();
        folder.write("ca", first + &second[..100]).unwrap();
        assert!(load(&profile, Some(&whole)).unwrap().roots == whole.roots);
        assert!(load(&profile, None).unwrap().roots != whole.roots);
    }
}
