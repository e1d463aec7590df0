//! A certificate that the gateway serves, and the subject of one that a client shows.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use pingora_core::utils::tls::parse_x509;
use rustls::sign::CertifiedKey;
use schemars::JsonSchema;
use serde::Deserialize;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::AttributeTypeAndValue;

use crate::diagnostics::error::ConfigError;
use crate::values::file_store::FileStore;
use crate::values::forms::Block;
use crate::values::host_pattern::HostPattern;
use crate::values::pem::{add_key, parse_chain, read_pair};

/// The same notice as the alert `EvenkeelCertificateExpiring` gives.
const EXPIRY_NOTICE_SECONDS: i64 = 14 * 86_400;
/// A later time cannot be formatted.
const LAST_SECOND_OF_9999: i64 = 253_402_300_799;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct CertificateFiles {
    /// A PEM file: the certificate, then its chain.
    #[schemars(example = &"site.pem")]
    pub cert: PathBuf,
    /// A PEM file: its private key, without a passphrase.
    #[schemars(example = &"site.key")]
    pub key: PathBuf,
    /// The server names to serve it for: a name, `"*.example.com"` or `"*"`. Default: the certificate's own names.
    #[serde(default, with = "Block::<HostPattern>")]
    pub host: Option<HostPattern>,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    /// The DNS names that it is for, in lower case.
    pub names: Arc<[String]>,
    /// In seconds since 1970.
    pub begins: i64,
    pub expires: i64,
    pub key: Arc<CertifiedKey>,
}

impl Certificate {
    /// Reads a chain and its key from one text. `path` is where it came from, for errors.
    pub fn from_pem(path: &Path, pem: &[u8]) -> Result<Self, ConfigError> {
        Ok(Self::new(add_key(parse_chain(path, pem)?, path, path, pem)?.0))
    }

    fn new(key: CertifiedKey) -> Self {
        let key = Arc::new(key);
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
        Self { names: names.into(), begins, expires, key: key.clone() }
    }

    /// `now` is in seconds since 1970.
    pub fn is_valid_at(&self, now: i64) -> bool {
        (self.begins..=self.expires).contains(&now)
    }

    /// Whether it was issued after `other`. The expiry alone does not tell, since a CA may shorten lifetimes.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.begins, self.expires) > (other.begins, other.expires)
    }

    /// Says so if the certificate is not valid at `now`, or soon will not be.
    pub fn validity_warning(&self, now: i64) -> Option<String> {
        let (what, when) = if now > self.expires {
            ("expired at", self.expires)
        } else if now < self.begins {
            ("is not valid until", self.begins)
        } else if self.expires - now < EXPIRY_NOTICE_SECONDS {
            ("expires soon, at", self.expires)
        } else {
            return None;
        };
        let when =
            UNIX_EPOCH + Duration::from_secs(when.clamp(0, LAST_SECOND_OF_9999).unsigned_abs());
        Some(format!("the certificate {what} {}", humantime::format_rfc3339_seconds(when)))
    }
}

impl CertificateFiles {
    pub fn read(&self) -> Result<Certificate, ConfigError> {
        self.read_from(FileStore::working_directory())
    }

    pub(crate) fn read_from(&self, store: FileStore<'_>) -> Result<Certificate, ConfigError> {
        Ok(Certificate::new(read_pair(store, &self.cert, &self.key)?.0))
    }
}

/// The last second in which a DER certificate is valid, in seconds since 1970.
pub fn expiry_of(certificate: &[u8]) -> Option<i64> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(certificate.validity().not_after.timestamp())
}

/// As RFC 4514 writes it, and as nginx's `$ssl_client_s_dn` does: `CN=web,O=Shop`.
pub fn subject_of(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let reversed =
        |parts: Vec<String>, separator| parts.into_iter().rev().collect::<Vec<_>>().join(separator);
    let names = certificate
        .subject()
        .iter()
        .map(|name| reversed(name.iter().map(attribute).collect(), "+"));
    Some(reversed(names.collect(), ","))
}

/// OpenSSL's short name, or else the number.
fn attribute_name(oid: &str) -> &str {
    match oid {
        "2.5.4.3" => "CN",
        "2.5.4.4" => "SN",
        "2.5.4.5" => "serialNumber",
        "2.5.4.6" => "C",
        "2.5.4.7" => "L",
        "2.5.4.8" => "ST",
        "2.5.4.9" => "street",
        "2.5.4.10" => "O",
        "2.5.4.11" => "OU",
        "2.5.4.12" => "title",
        "2.5.4.13" => "description",
        "2.5.4.15" => "businessCategory",
        "2.5.4.17" => "postalCode",
        "2.5.4.41" => "name",
        "2.5.4.42" => "GN",
        "2.5.4.43" => "initials",
        "2.5.4.44" => "generationQualifier",
        "2.5.4.46" => "dnQualifier",
        "2.5.4.65" => "pseudonym",
        "2.5.4.72" => "role",
        "2.5.4.97" => "organizationIdentifier",
        "0.9.2342.19200300.100.1.1" => "UID",
        "0.9.2342.19200300.100.1.25" => "DC",
        "1.2.840.113549.1.9.1" => "emailAddress",
        "1.2.840.113549.1.9.2" => "unstructuredName",
        "1.3.6.1.4.1.311.60.2.1.1" => "jurisdictionL",
        "1.3.6.1.4.1.311.60.2.1.2" => "jurisdictionST",
        "1.3.6.1.4.1.311.60.2.1.3" => "jurisdictionC",
        other => other,
    }
}

/// With the escapes that keep a value from passing for further attributes.
fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let mut text = format!("{}=", attribute_name(&attribute.attr_type().to_id_string()));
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
