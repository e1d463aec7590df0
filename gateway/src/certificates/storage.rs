//! The files of one CA: `account.json`, and for each name a `NAME.pem` with its chain and its key.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use evenkeel_config::{AcmeConfig, Certificate, CertificateFiles};
use tempfile::NamedTempFile;

use crate::atomic_file;

const ACCOUNT: &str = "account.json";

#[derive(Clone)]
pub struct Storage(PathBuf);

fn read(path: &Path) -> anyhow::Result<Certificate> {
    Ok(CertificateFiles { cert: path.into(), key: path.into() }.read()?)
}

impl Storage {
    pub fn of(config: &AcmeConfig) -> Self {
        Self(config.storage())
    }

    pub fn certificate(&self, name: &str) -> Option<Certificate> {
        read(&self.0.join(format!("{name}.pem"))).ok()
    }

    /// The old file stays unless `pem` is a sound certificate for `name`.
    pub fn save_certificate(&self, name: &str, pem: &str) -> anyhow::Result<Certificate> {
        let file = self.draft(pem.as_bytes())?;
        let certificate = read(file.path()).context("the CA's certificate is unusable")?;
        ensure!(
            certificate.names.iter().any(|own| own == name),
            "the CA's certificate is for another name"
        );
        self.replace(file, &format!("{name}.pem"))?;
        Ok(certificate)
    }

    pub fn account(&self) -> Option<Vec<u8>> {
        std::fs::read(self.0.join(ACCOUNT)).ok()
    }

    pub fn save_account(&self, json: &[u8]) -> anyhow::Result<()> {
        self.replace(self.draft(json)?, ACCOUNT)
    }

    pub fn forget_account(&self) {
        let _ = std::fs::remove_file(self.0.join(ACCOUNT));
    }

    /// So that no certificate is ordered only to be lost.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        self.draft(b"\n").map(drop)
    }

    /// Only this user can read it.
    fn draft(&self, bytes: &[u8]) -> anyhow::Result<NamedTempFile> {
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            atomic_file::draft(&self.0, bytes)
        };
        write().with_context(|| format!("cannot write in {}; see `acme.storage`", self.0.display()))
    }

    pub fn remove_abandoned_drafts(config: &AcmeConfig) {
        atomic_file::remove_abandoned_drafts(&config.storage(), |_| true);
    }

    fn replace(&self, draft: NamedTempFile, name: &str) -> anyhow::Result<()> {
        draft.persist(self.0.join(name)).with_context(|| format!("cannot save {name}"))?;
        Ok(File::open(&self.0)?.sync_all()?)
    }
}
