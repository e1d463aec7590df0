//! A certificate that the gateway serves, and the subject of one that a client shows.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use pingora_core::utils::tls::parse_x509;
use rustls::sign::CertifiedKey;
use schemars::JsonSchema;
use serde::Deserialize;
use x509_parser::extensions::GeneralName;
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::x509::AttributeTypeAndValue;

use crate::error::ConfigError;
use crate::tls::read_pair;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct CertificateFiles {
    /// A PEM file: the certificate, then its chain.
    #[schemars(example = &"site.pem")]
    pub cert: PathBuf,
    /// A PEM file: its private key, without a passphrase.
    #[schemars(example = &"site.key")]
    pub key: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    /// The DNS names that it is for, in lower case.
    pub names: Vec<String>,
    /// In seconds since 1970.
    pub begins: i64,
    pub expires: i64,
    pub key: Arc<CertifiedKey>,
}

impl CertificateFiles {
    pub fn read(&self) -> Result<Certificate, ConfigError> {
        let key = Arc::new(read_pair(&self.cert, &self.key)?.0);
        let leaf = parse_x509(&key.cert[0]);
        let alternatives = leaf.subject_alternative_name().ok().flatten();
        let names = alternatives.iter().flat_map(|extension| &extension.value.general_names);
        let names = names.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
            _ => None,
        });
        let mut names: Vec<_> = names.collect();
        if alternatives.is_none() {
            let common_names =
                leaf.subject().iter_common_name().filter_map(|name| name.as_str().ok());
            names.extend(common_names.map(str::to_ascii_lowercase));
        }
        let (begins, expires) =
            (leaf.validity().not_before.timestamp(), leaf.validity().not_after.timestamp());
        Ok(Certificate { names, begins, expires, key: key.clone() })
    }
}

/// As RFC 4514 writes it, and as nginx's `$ssl_client_s_dn` does: `CN=web,O=Shop`.
pub fn subject_of(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let names = certificate
        .subject()
        .iter()
        .map(|name| name.iter().map(attribute).collect::<Vec<_>>().join("+"));
    Some(names.collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join(","))
}

/// With the escapes that keep a value from passing for further attributes.
fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let mut text = match oid2abbrev(attribute.attr_type(), oid_registry()) {
        Ok("Email") => "emailAddress=".to_owned(),
        Ok(name) => format!("{name}="),
        Err(_) => format!("{}=", attribute.attr_type()),
    };
    let value = attribute.as_slice();
    for (at, &byte) in value.iter().enumerate() {
        let is_special = b"\"+,;<>\\".contains(&byte)
            || at == 0 && byte == b'#'
            || (at == 0 || at + 1 == value.len()) && byte == b' ';
        let _ = match byte {
            b' '..=b'~' => {
                write!(text, "{}{}", if is_special { "\\" } else { "" }, char::from(byte))
            }
            _ => write!(text, "\\{byte:02X}"),
        };
    }
    text
}
