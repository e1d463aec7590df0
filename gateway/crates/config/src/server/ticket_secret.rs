//! The secret in `server.ticket_secret_file`, from which the keys of TLS session tickets are derived.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::diagnostics::error::ConfigError;
use crate::values::digest::sha256;
use crate::values::pem::without_bom;
use crate::yaml::document::read_document;

const MIN_BYTES: usize = 32;
const MAX_BYTES: usize = 4_096;

/// The SHA-256 of a file's secret. `Debug` does not show it, and it is serialized only for an upgrade.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TicketSecret([u8; 32]);

impl TicketSecret {
    /// Reads a file of text or of random bytes. It blocks.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_document(path)?).map_err(|error| error.in_file(path))
    }

    /// Takes the whole of `content` for one secret, but for a BOM and white space. So a file gives the same secret
    /// whichever editor has saved it, and however its base64 is wrapped.
    pub fn parse(content: &[u8]) -> Result<Self, ConfigError> {
        if matches!(content, [0xff, 0xfe, _, 0, _, 0, ..] | [0xfe, 0xff, 0, _, 0, ..]) {
            return Err(ConfigError::new("is in UTF-16; save it as UTF-8"));
        }
        let content = without_bom(content);
        let secret: Vec<u8> =
            content.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        // Some of 32 random bytes may happen to be white space, and such a file is not too short.
        let length = if str::from_utf8(content).is_ok() { secret.len() } else { content.len() };
        let problem = match length {
            0 => "is empty".to_owned(),
            1..MIN_BYTES => format!("is too short: it has {length} bytes, and needs {MIN_BYTES}"),
            MIN_BYTES..=MAX_BYTES => return Ok(Self(sha256(&secret))),
            _ => format!("exceeds the limit of {MAX_BYTES} bytes"),
        };
        Err(ConfigError::new(format!("{problem}; make a secret with `openssl rand -hex 32`")))
    }

    pub fn reveal(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for TicketSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("secret")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf_16_is_refused_since_it_would_be_another_secret() {
        let text = "\u{feff}0123456789abcdef0123456789abcdef".encode_utf16();
        let error =
            TicketSecret::parse(&Vec::from_iter(text.flat_map(u16::to_le_bytes))).unwrap_err();
        assert!(error.to_string().contains("UTF-16"), "{error}");
    }

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    fn parse(content: impl AsRef<[u8]>) -> Result<TicketSecret, String> {
        TicketSecret::parse(content.as_ref()).map_err(|error| error.to_string())
    }

    #[test]
    fn line_ends_and_a_bom_make_no_difference() {
        let (first, second) = SECRET.split_at(20);
        for content in [
            format!("{SECRET}\n"),
            format!("\u{feff}{SECRET}\r\n"),
            format!(" {first}\r\n{second}\r\n\r\n"),
        ] {
            assert_eq!(parse(content).unwrap(), parse(SECRET).unwrap());
        }
        assert_ne!(parse(SECRET.to_uppercase()).unwrap(), parse(SECRET).unwrap());
    }

    #[test]
    fn random_bytes_are_a_secret_even_if_some_are_white_space() {
        let bytes = [[0xff, b' ', 0, b'\n']; 8].concat();
        assert_eq!(parse(&bytes).unwrap(), parse([&bytes[..], b"\r\n"].concat()).unwrap());
        assert!(parse(&bytes[..31]).unwrap_err().contains("too short"));
    }

    #[test]
    fn an_empty_short_or_huge_file_is_refused() {
        for (content, problem) in [
            ("\u{feff} \r\n".to_owned(), "is empty"),
            (format!("{}\r\n", &SECRET[1..]), "it has 31 bytes, and needs 32"),
            (SECRET.repeat(129), "exceeds the limit of 4096 bytes"),
        ] {
            assert!(parse(content).unwrap_err().contains(problem), "{problem}");
        }
    }
}
