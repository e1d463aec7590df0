//! An item of a pool's `tls.subject_alt_names`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use x509_parser::extensions::GeneralName;

use crate::diagnostics::error::shorten;
use crate::values::{HostName, from_text};

/// A name that a backend's certificate may have.
#[derive(Clone, Debug, PartialEq, Hash, JsonSchema)]
#[schemars(with = "String", example = &"api.internal", description = "")]
pub enum SubjectAltName {
    /// In lower case, without a final dot. It may start with `*.`.
    Dns(String),
    Uri(String),
}

impl SubjectAltName {
    /// Whether the DER `certificate` has one of `names`. This says nothing of who has signed it.
    pub fn is_any_in(names: &[Self], certificate: &[u8]) -> bool {
        let Ok((_, certificate)) = x509_parser::parse_x509_certificate(certificate) else {
            return false;
        };
        let extension = certificate.subject_alternative_name().ok().flatten();
        let mut shown = extension.iter().flat_map(|extension| &extension.value.general_names);
        shown.any(|shown| names.iter().any(|name| name.matches(shown)))
    }

    /// A wildcard, on either side, stands for one label. A URI must be equal.
    fn matches(&self, shown: &GeneralName<'_>) -> bool {
        let covers = |wildcard: &str, name: &str| {
            let domains = wildcard.strip_prefix("*.").zip(name.split_once('.'));
            domains.is_some_and(|(domain, (_, parent))| domain.eq_ignore_ascii_case(parent))
        };
        match (self, shown) {
            (Self::Dns(own), GeneralName::DNSName(shown)) => {
                own.eq_ignore_ascii_case(shown) || covers(shown, own) || covers(own, shown)
            }
            (Self::Uri(own), GeneralName::URI(shown)) => own == shown,
            _ => false,
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let name = text.strip_prefix("*.").unwrap_or(text);
        let has_label = text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("URI:"));
        if has_label || text.contains(char::is_whitespace) {
            Err(format!("`{}` must be the name alone, with no space or `URI:`", shorten(text)))
        } else if (text.contains("://") || text.starts_with("urn:"))
            && url::Url::parse(text).is_ok()
        {
            Ok(Self::Uri(text.into()))
        } else if HostName::parse(name).is_ok() && name.parse::<std::net::IpAddr>().is_err() {
            Ok(Self::Dns(text.trim_end_matches('.').to_ascii_lowercase()))
        } else {
            Err(format!(
                "expected a DNS name, or a URI such as spiffe://example.com/api, found `{}`",
                shorten(text)
            ))
        }
    }
}

impl<'de> Deserialize<'de> for SubjectAltName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}
