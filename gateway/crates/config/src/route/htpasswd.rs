//! The users of an htpasswd file.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use crate::diagnostics::error::{ConfigError, shorten};
use crate::route::password_hash::PasswordHash;
use crate::yaml::document::{as_text, read_document};

/// Some hashes take time by the square of a password's length. htpasswd itself takes 255 bytes.
const MAX_PASSWORD_BYTES: usize = 255;

#[derive(Default)]
pub struct Users(HashMap<String, User>);

struct User {
    hash: PasswordHash,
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
            let Some(hash) = PasswordHash::parse(hash) else {
                return Err(fail(format!(
                    "the hash of `{}` is damaged or of an unknown kind; \
                     set the password again with `htpasswd -B`",
                    shorten(name)
                )));
            };
            // As in nginx and Apache, the first line of a name counts.
            users.entry(name.into()).or_insert(User { hash, passed: Mutex::default() });
        }
        Ok(Self(users))
    }

    /// The users and their hashes, written the same way however their file is laid out.
    pub(crate) fn sorted_lines(&self) -> String {
        let mut lines: Vec<_> =
            self.0.iter().map(|(name, user)| format!("{name}:{}\n", user.hash.text)).collect();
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
            password.len() <= MAX_PASSWORD_BYTES && user.hash.matches(password) && known.is_some();
        if passes {
            *user.passed.lock() = Some(user.quick_digest(password));
        }
        passes
    }
}

impl User {
    fn quick_digest(&self, password: &str) -> [u8; 32] {
        let salted = digest(&SHA256, [&self.hash.text, password].concat().as_bytes());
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

    /// The password `sésame`, as Apache's htpasswd hashes it with -B, -m, -2, -5 and -s. Then as
    /// libxcrypt's crypt(3) hashes it in five ways, and as `openssl sha1` does with the salt `NaCl`.
    const FILE: &str = "\
        B:$2y$04$Dvaj0ZLRfd2uvZd6h/j6DuoIpJdjO/EbqKOHsnzwk2HP3NLU7vTOG\n\
        m:$apr1$Fe8nf2gD$dfK2v0zJJ6FFkTCi9WXCF.\n\
        2:$5$rounds=1000$Mi.UIkKGDrkxT33G$bH3lysel0hZrV7Igy1ednrlfavF/y5NtJZFvudyO5U6\n\
        5:$6$rounds=1000$X/LSE3GFh/qZ4dJ0$8v5sdXW.j3rWS5AaOGZR/M7A9bzf6anQ6q4GUyy9t84DHj7xEU1n5kgf5XmL6dvbQ4iXcRCBb8mU.PHqgqH7e.\n\
        s:{SHA}i69eePmkar6dL/jZzqrSAvOgn7E=\n\
        d:abXt5P3WjdfJE\n\
        1:$1$Fe8nf2gD$64neju1FXq62T0cLabEGs1\n\
        y:$y$j75$LdJMENpBABJJ3hIHjB1Bi.$LVahGPHXiiT2JaNFaSqXekyEGiKCfoTsOXQf0.iTRB5\n\
        a:$2a$04$Dvaj0ZLRfd2uvZd6h/j6DuoIpJdjO/EbqKOHsnzwk2HP3NLU7vTOG\n\
        6:$6$a$sZA4EjD.CqLkXwH/RudeuklJMybU.aHJA1pdHSXfJUQ7Wkcv.4CkOLBJ2hjwjwOX8am93fx4R1WqT3E/BZiX3.\n\
        S:{SSHA}owGT+reD43XY/JnZC+skzJDDYbJOYUNs\n\
        p:{PLAIN}sésame\n";

    #[test]
    fn each_kind_of_hash_takes_only_its_password() {
        let users =
            Users::parse(&format!("# staff\r\n\r\n{}", FILE.replace('\n', ":note \r\n"))).unwrap();
        for name in FILE.lines().map(|line| &line[..1]) {
            assert!(!users.remembers(name, "sésame") && !users.verify(name, "sesame"), "{name}");
            assert!(users.verify(name, "sésame") && users.remembers(name, "sésame"), "{name}");
            assert!(!users.remembers(name, "sésame "));
        }
        assert!(!users.verify("nobody", "sésame") && !Users::default().verify("", ""));
    }

    #[test]
    fn a_locked_user_has_no_password() {
        let users = Users::parse("ann:!abXt5P3WjdfJE\nbob:*").unwrap();
        assert!(!users.verify("ann", "sésame") && !users.verify("bob", "*"));
    }

    #[test]
    fn a_yescrypt_hash_that_is_cut_short_or_too_costly_is_an_error() {
        let line = FILE.lines().find(|line| line.starts_with("y:")).unwrap();
        assert!(Users::parse(&line[..line.len() - 3]).is_err());
        assert!(Users::parse(&line.replace("j75", "jFT")).is_ok());
        assert!(Users::parse(&line.replace("j75", "jGT")).is_err());
    }

    #[test]
    fn a_damaged_hash_takes_no_password() {
        for line in FILE.lines() {
            for end in (2..line.len()).filter(|&end| line.is_char_boundary(end)) {
                let Ok(users) = Users::parse(&line[..end]) else { continue };
                assert!(!users.verify(&line[..1], "x"), "{}", &line[..end]);
            }
        }
        let error = Users::parse("\nann:secret").err().unwrap().to_string();
        assert!(error.starts_with("line 2: the hash of `ann`") && !error.contains("secret"));
    }
}
