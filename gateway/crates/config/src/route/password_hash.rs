//! The kinds of password hash that nginx reads on Linux.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;
use yescrypt::{PasswordVerifier, Yescrypt};

const DES_LENGTH: usize = 13;
/// The length of the last field of a yescrypt hash. The crate would check a shorter one only as far as it goes.
const YESCRYPT_DIGEST_LENGTH: usize = 43;
/// The memory that crypt(3) takes at its highest cost.
const MAX_YESCRYPT_BYTES: u64 = 1 << 30;

/// One user's hash, as an htpasswd file has it.
pub struct PasswordHash {
    pub text: String,
    scheme: Scheme,
}

enum Scheme {
    Plain,
    /// `{SHA}` or `{SSHA}`. The first has an empty salt.
    Sha1 {
        expected: Vec<u8>,
        salt: Vec<u8>,
    },
    /// bcrypt, apr1, `$5$` or `$6$`.
    Apache,
    Md5,
    Des,
    Yescrypt,
    /// No password passes. `passwd -l` and `usermod -L` put a `!` before the hash.
    Locked,
}

impl PasswordHash {
    /// `None` if `text` is of no known kind.
    pub fn parse(text: &str) -> Option<Self> {
        let is_des_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"./".contains(&byte);
        let scheme = if text.starts_with("{PLAIN}") {
            Scheme::Plain
        } else if let Some(encoded) = text.strip_prefix("{SHA}").or(text.strip_prefix("{SSHA}")) {
            let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            // A damaged hash locks out its own user, and leaves the file usable for the others.
            decoded.split_at_checked(SHA1_OUTPUT_LEN).map_or(Scheme::Locked, |(expected, salt)| {
                Scheme::Sha1 { expected: expected.into(), salt: salt.into() }
            })
        } else if htauth::detect_algorithm(text).is_some() {
            Scheme::Apache
        } else if text.starts_with("$1$") {
            Scheme::Md5
        } else if is_yescrypt(text) {
            Scheme::Yescrypt
        } else if text.len() == DES_LENGTH && text.bytes().all(is_des_digit) {
            Scheme::Des
        } else if text.starts_with(['!', '*']) {
            Scheme::Locked
        } else {
            return None;
        };
        Some(Self { text: text.into(), scheme })
    }

    /// Every scheme compares in constant time.
    pub fn matches(&self, password: &str) -> bool {
        let text = self.text.as_str();
        match &self.scheme {
            Scheme::Plain => {
                // Digests have one length, so the comparison does not tell the password's.
                let offered = digest(&SHA256, format!("{{PLAIN}}{password}").as_bytes());
                offered.as_ref().ct_eq(digest(&SHA256, text.as_bytes()).as_ref()).into()
            }
            Scheme::Sha1 { expected, salt } => {
                let salted = [password.as_bytes(), salt].concat();
                digest(&SHA1_FOR_LEGACY_USE_ONLY, &salted).as_ref().ct_eq(expected).into()
            }
            Scheme::Apache => htauth::verify_password(password, text).unwrap_or(false),
            Scheme::Md5 => pwhash::md5_crypt::verify(password, text),
            Scheme::Des => pwhash::unix_crypt::verify(password, text),
            Scheme::Yescrypt => {
                Yescrypt::default().verify_password(password.as_bytes(), text).is_ok()
            }
            Scheme::Locked => false,
        }
    }
}

/// Whether `text` is a whole yescrypt hash, at a cost that crypt(3) could have chosen.
fn is_yescrypt(text: &str) -> bool {
    let ["", "y", cost, _salt, digest] = text.split('$').collect::<Vec<_>>()[..] else {
        return false;
    };
    let is_affordable = |cost: yescrypt::Params| {
        let blocks = cost.n().saturating_add(u64::from(cost.p()).saturating_sub(1));
        blocks.saturating_mul(128 * u64::from(cost.r())) <= MAX_YESCRYPT_BYTES
    };
    digest.len() == YESCRYPT_DIGEST_LENGTH && cost.parse().is_ok_and(is_affordable)
}
