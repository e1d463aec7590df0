//! The users of an htpasswd file.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use crate::diagnostics::error::{ConfigError, shorten};
use crate::yaml::document::{as_text, read_document};

/// Some hashes take time by the square of a password's length. htpasswd itself takes 255 bytes.
const MAX_PASSWORD_BYTES: usize = 255;

#[derive(Default)]
pub struct Users(HashMap<String, User>);

struct User {
    hash: String,
    /// A quick digest of the password that last passed, so that a slow hash runs once.
    passed: Mutex<Option<[u8; 32]>>,
}

impl Users {
    pub(crate) fn read(path: &Path) -> Result<Self, ConfigError> {
        let bytes = read_document(path)?;
        as_text(&bytes).and_then(Self::parse).map_err(|error| error.in_file(path))
    }

    fn parse(text: &str) -> Result<Self, ConfigError> {
        let mut users = HashMap::new();
        let lines = text.split('\n').enumerate();
        let lines =
            lines.flat_map(|(index, line)| line.split('\r').map(move |l| (index, l.trim())));
        for (index, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let fail = |message: String| ConfigError::new(message).on_line(index + 1);
            // A third field is a comment.
            let mut fields = line.split(':').map(str::trim);
            let (Some(name), Some(hash)) = (fields.next(), fields.next()) else {
                return Err(fail("expected USER:HASH".into()));
            };
            if htauth::detect_algorithm(hash).is_none() && !hash.starts_with("{SHA}") {
                return Err(fail(format!(
                    "the hash of `{}` is not bcrypt, apr1, SHA-256, SHA-512 or SHA-1; \
                     set the password again with `htpasswd -B`",
                    shorten(name)
                )));
            }
            // As in nginx and Apache, the first line of a name counts.
            users
                .entry(name.into())
                .or_insert(User { hash: hash.into(), passed: Mutex::default() });
        }
        Ok(Self(users))
    }

    /// The users and their hashes, written the same way however their file is laid out.
    pub(crate) fn sorted_lines(&self) -> String {
        let mut lines: Vec<_> =
            self.0.iter().map(|(name, user)| format!("{name}:{}\n", user.hash)).collect();
        lines.sort_unstable();
        lines.concat()
    }

    /// Whether [`Self::verify`] has accepted this very password. It takes a microsecond.
    pub fn remembers(&self, name: &str, password: &str) -> bool {
        self.0.get(name).is_some_and(|user| {
            let offered = user.quick_digest(password);
            user.passed.lock().is_some_and(|passed| passed.ct_eq(&offered).into())
        })
    }

    /// May take a good part of a second, for an unknown user too: else the time would tell who exists.
    pub fn verify(&self, name: &str, password: &str) -> bool {
        let known = self.0.get(name);
        let Some(user) = known.or_else(|| self.0.values().next()) else { return false };
        let passes =
            password.len() <= MAX_PASSWORD_BYTES && user.matches(password) && known.is_some();
        if passes {
            *user.passed.lock() = Some(user.quick_digest(password));
        }
        passes
    }
}

impl User {
    fn matches(&self, password: &str) -> bool {
        let Some(expected) = self.hash.strip_prefix("{SHA}") else {
            return htauth::verify_password(password, &self.hash).unwrap_or(false);
        };
        let found = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes()));
        found.as_bytes().ct_eq(expected.as_bytes()).into()
    }

    fn quick_digest(&self, password: &str) -> [u8; 32] {
        let salted = digest(&SHA256, [&self.hash, password].concat().as_bytes());
        std::array::from_fn(|at| salted.as_ref()[at])
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} users", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The password `sésame`, as Apache's htpasswd hashes it with -B, -m, -2, -5 and -s.
    const FILE: &str = "\
        B:$2y$04$Dvaj0ZLRfd2uvZd6h/j6DuoIpJdjO/EbqKOHsnzwk2HP3NLU7vTOG\n\
        m:$apr1$Fe8nf2gD$dfK2v0zJJ6FFkTCi9WXCF.\n\
        2:$5$rounds=1000$Mi.UIkKGDrkxT33G$bH3lysel0hZrV7Igy1ednrlfavF/y5NtJZFvudyO5U6\n\
        5:$6$rounds=1000$X/LSE3GFh/qZ4dJ0$8v5sdXW.j3rWS5AaOGZR/M7A9bzf6anQ6q4GUyy9t84DHj7xEU1n5kgf5XmL6dvbQ4iXcRCBb8mU.PHqgqH7e.\n\
        s:{SHA}i69eePmkar6dL/jZzqrSAvOgn7E=\n";

    #[test]
    fn each_kind_of_hash_takes_only_its_password() {
        let users =
            Users::parse(&format!("# staff\r\n\r\n{}", FILE.replace('\n', ":note \r\n"))).unwrap();
        for name in ["B", "m", "2", "5", "s"] {
            assert!(!users.remembers(name, "sésame") && !users.verify(name, "sesame"), "{name}");
            assert!(users.verify(name, "sésame") && users.remembers(name, "sésame"), "{name}");
            assert!(!users.remembers(name, "sésame "));
        }
        assert!(!users.verify("nobody", "sésame") && !Users::default().verify("", ""));
    }

    #[test]
    fn a_damaged_hash_takes_no_password() {
        for line in FILE.lines() {
            for end in 2..line.len() {
                let Ok(users) = Users::parse(&line[..end]) else { continue };
                assert!(!users.verify(&line[..1], "x"), "{}", &line[..end]);
            }
        }
        let error = Users::parse("\nann:secret").err().unwrap().to_string();
        assert!(error.starts_with("line 2: the hash of `ann`") && !error.contains("secret"));
    }
}
