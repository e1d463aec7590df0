//! The files of one CA, in a folder of its own.
//!
//! | File | Holds |
//! |---|---|
//! | `account.json` | the account's URL and key, and the CA's directory URL |
//! | `NAME.pem` | a name's chain and key |
//! | `NAME.order` | an order whose certificate has not been saved, with its key |
//! | `waits.json` | the failures so far, and how long orders must wait; absent if there are none |
//!
//! Every release must read these as they are, and none may move them: operators name `NAME.pem` in other
//! configurations, and an older release may be running beside this one, or come back.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use evenkeel_config::{AcmeConfig, Certificate};
use instant_acme::AccountCredentials;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::backoff::Backoffs;
use crate::atomic_file;

const ACCOUNT: &str = "account.json";
const WAITS: &str = "waits.json";

/// A file that is missing or damaged reads as `None`, and will be replaced. A file that cannot be read is
/// an error, since it may be sound, and replacing it would spend the CA's allowance.
pub struct Storage {
    folder: PathBuf,
    /// The CA's directory URL.
    directory: String,
}

/// An order whose certificate has not been saved.
#[derive(Serialize, Deserialize)]
pub struct OpenOrder {
    pub url: String,
    /// The certificate's private key, in PEM.
    pub key: String,
    pub placed: SystemTime,
}

/// The part of `account.json` that says whose folder it is in.
#[derive(Deserialize)]
struct Owner {
    directory: String,
}

/// A folder has no owner until it has an account, so `waits.json` names its CA too.
#[derive(Serialize, Deserialize)]
struct StoredWaits {
    directory: String,
    #[serde(flatten)]
    backoffs: Backoffs,
}

impl Storage {
    /// The first CA on a host has the folder named for that host. Any other gets a folder named for its
    /// whole directory URL, so that a staging certificate never passes for a real one.
    pub fn open(config: &AcmeConfig) -> anyhow::Result<Self> {
        let [of_host, of_url] =
            config.storage_folders().map(|folder| Self { folder, directory: config.directory() });
        if of_url.folder.try_exists().with_context(|| cannot_read(&of_url.folder))? {
            return Ok(of_url);
        }
        let owner: Option<Owner> = of_host.read_json(ACCOUNT)?;
        let is_taken = owner.is_some_and(|owner| owner.directory != config.directory());
        Ok(if is_taken { of_url } else { of_host })
    }

    /// The certificate that the first CA on the same host has issued for `name`. It can serve until this
    /// CA has issued its own.
    pub fn stand_in(config: &AcmeConfig, name: &str) -> Option<Certificate> {
        let [folder, _] = config.storage_folders();
        Self { folder, directory: config.directory() }.certificate(name).ok()?
    }

    pub fn remove_abandoned_drafts(config: &AcmeConfig) {
        for folder in config.storage_folders() {
            atomic_file::remove_abandoned_drafts(&folder, |_| true);
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn certificate(&self, name: &str) -> anyhow::Result<Option<Certificate>> {
        let pem = self.read(&format!("{name}.pem"))?;
        Ok(pem.and_then(|pem| Certificate::from_pem(Path::new(name), &pem).ok()))
    }

    pub fn save_certificate(&self, name: &str, pem: &str) -> anyhow::Result<()> {
        self.write(&format!("{name}.pem"), pem.as_bytes())
    }

    pub fn open_order(&self, name: &str) -> anyhow::Result<Option<OpenOrder>> {
        let order = self.read_json::<OpenOrder>(&format!("{name}.order"))?;
        Ok(order.filter(|order| {
            order.url.parse::<http::Uri>().is_ok() && rcgen::KeyPair::from_pem(&order.key).is_ok()
        }))
    }

    pub fn save_order(&self, name: &str, order: &OpenOrder) -> anyhow::Result<()> {
        self.write_json(&format!("{name}.order"), order)
    }

    pub fn close_order(&self, name: &str) -> anyhow::Result<()> {
        self.remove(&format!("{name}.order"))
    }

    pub fn account(&self) -> anyhow::Result<Option<AccountCredentials>> {
        self.read_json(ACCOUNT)
    }

    pub fn save_account(&self, credentials: &AccountCredentials) -> anyhow::Result<()> {
        self.write_json(ACCOUNT, credentials)
    }

    pub fn backoffs(&self) -> anyhow::Result<Backoffs> {
        let stored = self.read_json::<StoredWaits>(WAITS)?;
        let own = stored.filter(|stored| stored.directory == self.directory);
        Ok(own.map(|stored| stored.backoffs).unwrap_or_default())
    }

    pub fn save_backoffs(&self, backoffs: Backoffs) -> anyhow::Result<()> {
        if backoffs == Backoffs::default() {
            return self.remove(WAITS);
        }
        self.write_json(WAITS, &StoredWaits { directory: self.directory.clone(), backoffs })
    }

    /// Call this before asking the CA for anything that would have to be saved.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        self.in_folder(|| atomic_file::draft(&self.folder, b"\n").map(drop))
    }

    fn read(&self, file: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let path = self.folder.join(file);
        match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| cannot_read(&path)),
        }
    }

    fn read_json<T: DeserializeOwned>(&self, file: &str) -> anyhow::Result<Option<T>> {
        Ok(self.read(file)?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    fn write(&self, file: &str, bytes: &[u8]) -> anyhow::Result<()> {
        self.in_folder(|| atomic_file::replace(&self.folder.join(file), bytes))
    }

    fn write_json(&self, file: &str, value: &impl Serialize) -> anyhow::Result<()> {
        self.write(file, &serde_json::to_vec(value)?)
    }

    fn remove(&self, file: &str) -> anyhow::Result<()> {
        self.in_folder(|| match std::fs::remove_file(self.folder.join(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
    }

    /// Makes the folder, for this user alone, and then runs `write`.
    fn in_folder(&self, write: impl FnOnce() -> io::Result<()>) -> anyhow::Result<()> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.and_then(|()| write()).with_context(|| {
            format!("cannot write in {}; see `acme.storage`", self.folder.display())
        })
    }
}

/// Fails unless `pem` is a chain for `name`, with its key.
pub fn parse_certificate(name: &str, pem: &[u8]) -> anyhow::Result<Certificate> {
    let certificate = Certificate::from_pem(Path::new(name), pem)?;
    ensure!(certificate.names.iter().any(|own| own == name), "it is for another name");
    Ok(certificate)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}; see `acme.storage`", path.display())
}
