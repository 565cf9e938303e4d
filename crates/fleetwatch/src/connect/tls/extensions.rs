//! The extensions for which webpki refuses a certificate that kubectl accepts.
//!
//! webpki has no setting for them. So it is given a copy of the certificate without them, and still
//! checks everything else: the chain, the dates, the constraints and the names. When it asks for the
//! signature of the copy to be checked, the signature is checked against the original instead.

use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};
use yasna::{ASN1Result, Tag};

const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const CERTIFICATE_POLICIES: &[u64] = &[2, 5, 29, 32];
const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
const ANY_KEY_USAGE: &[u64] = &[2, 5, 29, 37, 0];
const DER_TRUE: &[u8] = &[0x01, 0x01, 0xff];

/// The place of a certificate in the chain that a server presents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Server,
    Intermediate,
}

/// Makes the copies for one chain, and remembers their originals.
#[derive(Debug, Default)]
pub(super) struct Copies(Vec<SignedPart>);

/// The part of a certificate that its issuer signs.
#[derive(Debug)]
struct SignedPart {
    copy: Vec<u8>,
    original: Vec<u8>,
}

/// An algorithm that checks the signature of a copy against its original.
#[derive(Debug)]
pub(super) struct OnOriginals<'a> {
    pub(super) algorithm: &'a dyn SignatureVerificationAlgorithm,
    pub(super) copies: &'a Copies,
}

impl Copies {
    /// What to give webpki for `certificate`. That is the certificate itself if it has none of the
    /// extensions, or if it is malformed.
    pub(super) fn of<'a>(
        &mut self,
        certificate: &'a CertificateDer<'_>,
        role: Role,
    ) -> CertificateDer<'a> {
        let Some((copy, signed)) = without_refused_extensions(certificate, role) else {
            return certificate.as_ref().into();
        };
        self.0.push(signed);
        copy.into()
    }
}

/// The layout is that of RFC 5280, section 4.1.
fn without_refused_extensions(certificate: &[u8], role: Role) -> Option<(Vec<u8>, SignedPart)> {
    let [original, algorithm, signature] = items(certificate).ok()?.try_into().ok()?;
    let mut fields = items(&original).ok()?;
    let list = yasna::parse_der(&fields.pop()?, |field| {
        field.read_tagged(Tag::context(3), |list| list.read_der())
    });
    let (refused, kept): (Vec<_>, Vec<_>) = items(&list.ok()?)
        .ok()?
        .into_iter()
        .partition(|item| is_refused_by_webpki(item, role) == Ok(true));
    if refused.is_empty() {
        return None;
    }
    fields.push(yasna::construct_der(|field| {
        field.write_tagged(Tag::context(3), |list| list.write_der(&sequence(&kept)))
    }));
    let copy = sequence(&fields);
    Some((sequence(&[copy.clone(), algorithm, signature]), SignedPart { copy, original }))
}

fn is_refused_by_webpki(extension: &[u8], role: Role) -> ASN1Result<bool> {
    let (id, is_critical, value) = yasna::parse_der(extension, |extension| {
        extension.read_sequence(|fields| {
            let id = fields.next().read_oid()?;
            let is_critical = fields.read_optional(|field| field.read_bool())? == Some(true);
            Ok((id, is_critical, fields.next().read_bytes()?))
        })
    })?;
    Ok(match id.components().as_slice() {
        // This is `CA:TRUE`, which the default configuration of `openssl req -x509` adds.
        BASIC_CONSTRAINTS => {
            role == Role::Server && items(&value)?.first().is_some_and(|ca| ca == DER_TRUE)
        }
        // A list that allows any usage means the same as no list.
        EXTENDED_KEY_USAGE => {
            let usages = yasna::parse_der(&value, |list| {
                list.collect_sequence_of(|usage| usage.read_oid())
            })?;
            usages.iter().any(|usage| usage.components() == ANY_KEY_USAGE)
        }
        // This client requires no particular policy, so any is acceptable.
        CERTIFICATE_POLICIES => is_critical,
        _ => false,
    })
}

fn items(sequence: &[u8]) -> ASN1Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |list| list.collect_sequence_of(|item| item.read_der()))
}

fn sequence(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|list| {
        list.write_sequence(|list| items.iter().for_each(|item| list.next().write_der(item)))
    })
}

impl SignatureVerificationAlgorithm for OnOriginals<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let copied = self.copies.0.iter().find(|part| part.copy == message);
        self.algorithm.verify_signature(
            key,
            copied.map_or(message, |part| &part.original),
            signature,
        )
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::pem::PemObject;
    use testkit::openssl::Request;

    use super::*;

    fn certificate(request: Request) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(request.self_signed().certificate.as_bytes()).unwrap()
    }

    #[test]
    fn only_a_server_loses_its_mark_as_an_authority() {
        let (ca, mut copies) = (certificate(Request::authority()), Copies::default());
        assert_ne!(copies.of(&ca, Role::Server), ca);
        assert_eq!(copies.of(&ca, Role::Intermediate), ca);
        let plain = certificate(Request::server("a.test").extension("basicConstraints=CA:FALSE"));
        assert_eq!(copies.of(&plain, Role::Server), plain);
    }

    #[test]
    fn a_damaged_certificate_is_passed_on_or_copied_with_its_own_original() {
        let whole =
            certificate(Request::authority().extension("extendedKeyUsage=anyExtendedKeyUsage"));
        for index in 0..whole.len() {
            assert!(without_refused_extensions(&whole[..index], Role::Server).is_none());
            for byte in [0x00, 0x1f, 0x7f, 0x80, 0x84, 0x88, 0xff] {
                let mut damaged = whole.to_vec();
                damaged[index] = byte;
                if let Some((_, signed)) = without_refused_extensions(&damaged, Role::Server) {
                    assert!(memchr::memmem::find(&damaged, &signed.original).is_some());
                }
            }
        }
    }
}
