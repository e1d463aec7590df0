//! The files of one CA, in a folder of its own.
//!
//! | File | Holds |
//! |---|---|
//! | `account.json` | the account's URL and key, and the CA's directory URL |
//! | `NAME.pem` | a name's chain and key |
//! | `NAME.order` | an order whose certificate has not been saved, with its key |
//! | `NAME.renewal` | when the CA wants the certificate renewed, and when it is next asked |
//! | `waits.json` | the failures so far, and how long orders must wait; absent if there are none |
//! | `challenges.json` | the answers that the CA may ask for; absent if there are none |
//! | `lease/` | which gateway may write the other files |
//!
//! The last two are always in the folder that is named for the CA's host.
//!
//! Every release must read these as they are, and none may move them: operators name `NAME.pem` in other
//! configurations, and an older release may be running beside this one, or come back.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use evenkeel_config::AcmeConfig;
use instant_acme::AccountCredentials;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::backoff::Backoffs;
use super::disk::{Disk, make_private_folder, read_if_present, revalidate};
use super::issued::Issued;
use super::renewal::Schedule;
use crate::atomic_file;

const ACCOUNT: &str = "account.json";
const CHALLENGES: &str = "challenges.json";
const WAITS: &str = "waits.json";

/// A file that is missing or damaged reads as `None`, and will be replaced. A file that cannot be read is
/// an error, since it may be sound, and replacing it would spend the CA's allowance.
pub struct Storage {
    disk: Disk,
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

/// A name that the CA is validating, and the answer that it expects.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub name: String,
    pub proof: Proof,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Proof {
    #[serde(rename = "http-01")]
    Http { token: String, answer: String },
    /// The digest is the SHA-256 of the key authorization.
    #[serde(rename = "tls-alpn-01")]
    TlsAlpn { digest: [u8; 32] },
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
    /// Reads through the result see all that other gateways have written before this call.
    pub async fn open(config: &AcmeConfig, disk: &Disk) -> anyhow::Result<Self> {
        let (of_host, config) = (Self::of_host(config, disk), config.clone());
        let chosen = disk.run(move || Ok(Self::choose_folder(&config))).await;
        let folder = chosen.with_context(|| cannot_read(&of_host.folder))??;
        Ok(Self { folder, ..of_host })
    }

    /// The folder that is named for the CA's host, whichever CA on that host has it.
    pub fn of_host(config: &AcmeConfig, disk: &Disk) -> Self {
        let [folder, _] = config.storage_folders();
        Self { disk: disk.clone(), folder, directory: config.directory() }
    }

    /// The first CA on a host has the folder named for that host. Any other gets a folder named for its
    /// whole directory URL, so that a staging certificate never passes for a real one. This blocks.
    pub fn choose_folder(config: &AcmeConfig) -> anyhow::Result<PathBuf> {
        let [of_host, of_url] = config.storage_folders();
        revalidate(&of_host);
        if of_url.try_exists().with_context(|| cannot_read(&of_url))? {
            revalidate(&of_url);
            return Ok(of_url);
        }
        let account = of_host.join(ACCOUNT);
        let json = read_if_present(&account).with_context(|| cannot_read(&account))?;
        let owner: Option<Owner> = json.and_then(|json| serde_json::from_slice(&json).ok());
        let is_taken = owner.is_some_and(|owner| owner.directory != config.directory());
        Ok(if is_taken { of_url } else { of_host })
    }

    /// This blocks.
    pub fn remove_abandoned_drafts(config: &AcmeConfig) {
        for folder in config.storage_folders() {
            atomic_file::remove_abandoned_drafts(&folder, |_| true);
        }
    }

    pub async fn certificate(&self, name: &str) -> anyhow::Result<Option<Issued>> {
        Ok(self.certificate_pem(name).await?.and_then(|pem| Issued::parse(name, pem).ok()))
    }

    pub async fn certificate_pem(&self, name: &str) -> anyhow::Result<Option<String>> {
        let pem = self.read(&format!("{name}.pem")).await?;
        Ok(pem.map(|pem| String::from_utf8_lossy(&pem).into()))
    }

    pub async fn save_certificate(&self, name: &str, issued: &Issued) -> anyhow::Result<()> {
        self.write(&format!("{name}.pem"), issued.pem.clone().into()).await
    }

    pub async fn open_order(&self, name: &str) -> anyhow::Result<Option<OpenOrder>> {
        let order = self.read_json::<OpenOrder>(&format!("{name}.order")).await?;
        Ok(order.filter(|order| {
            order.url.parse::<http::Uri>().is_ok() && rcgen::KeyPair::from_pem(&order.key).is_ok()
        }))
    }

    pub async fn save_order(&self, name: &str, order: &OpenOrder) -> anyhow::Result<()> {
        self.write_json(&format!("{name}.order"), order).await
    }

    pub async fn close_order(&self, name: &str) -> anyhow::Result<()> {
        self.remove(&format!("{name}.order")).await
    }

    pub async fn schedule(&self, name: &str) -> anyhow::Result<Option<Schedule>> {
        self.read_json(&format!("{name}.renewal")).await
    }

    pub async fn save_schedule(&self, name: &str, schedule: &Schedule) -> anyhow::Result<()> {
        self.write_json(&format!("{name}.renewal"), schedule).await
    }

    pub async fn account(&self) -> anyhow::Result<Option<AccountCredentials>> {
        self.read_json(ACCOUNT).await
    }

    pub async fn save_account(&self, credentials: &AccountCredentials) -> anyhow::Result<()> {
        self.write_json(ACCOUNT, credentials).await
    }

    pub async fn backoffs(&self) -> anyhow::Result<Backoffs> {
        let stored = self.read_json::<StoredWaits>(WAITS).await?;
        let own = stored.filter(|stored| stored.directory == self.directory);
        Ok(own.map(|stored| stored.backoffs).unwrap_or_default())
    }

    pub async fn save_backoffs(&self, backoffs: Backoffs) -> anyhow::Result<()> {
        if backoffs.all_names.is_clear() && backoffs.by_name.is_empty() {
            return self.remove(WAITS).await;
        }
        self.write_json(WAITS, &StoredWaits { directory: self.directory.clone(), backoffs }).await
    }

    pub async fn challenges(&self) -> anyhow::Result<Vec<Challenge>> {
        Ok(self.read_json(CHALLENGES).await?.unwrap_or_default())
    }

    /// Reads the challenges that are in `folder` at this moment. This blocks.
    pub fn read_challenges(folder: &Path) -> io::Result<Vec<Challenge>> {
        revalidate(folder);
        let json = read_if_present(&folder.join(CHALLENGES))?;
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default())
    }

    pub async fn save_challenges(&self, all: &[Challenge]) -> anyhow::Result<()> {
        if all.is_empty() {
            return self.remove(CHALLENGES).await;
        }
        self.write_json(CHALLENGES, &all).await
    }

    /// Call this before asking the CA for anything that would have to be saved.
    pub async fn check_writable(&self) -> anyhow::Result<()> {
        self.in_folder(|folder| atomic_file::draft(folder, b"\n").map(drop)).await
    }

    async fn read(&self, file: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let path = self.folder.join(file);
        let read = self.disk.run(move || read_if_present(&path)).await;
        read.with_context(|| cannot_read(&self.folder.join(file)))
    }

    async fn read_json<T: DeserializeOwned>(&self, file: &str) -> anyhow::Result<Option<T>> {
        Ok(self.read(file).await?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    async fn write(&self, file: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        let path = self.folder.join(file);
        self.in_folder(move |_| atomic_file::replace(&path, &bytes)).await
    }

    async fn write_json(&self, file: &str, value: &impl Serialize) -> anyhow::Result<()> {
        self.write(file, serde_json::to_vec(value)?).await
    }

    async fn remove(&self, file: &str) -> anyhow::Result<()> {
        let path = self.folder.join(file);
        self.in_folder(move |_| match std::fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
        .await
    }

    /// Makes the folder, and then runs `write`, which is given its path.
    async fn in_folder(
        &self,
        write: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let folder = self.folder.clone();
        let call = move || make_private_folder(&folder).and_then(|()| write(&folder));
        self.disk.run(call).await.with_context(|| cannot_write(&self.folder))
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}; see `acme.storage`", path.display())
}

pub fn cannot_write(folder: &Path) -> String {
    format!("cannot write in {}; see `acme.storage`", folder.display())
}
