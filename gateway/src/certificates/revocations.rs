//! One listener's revocation lists, kept current without a reload.

use std::sync::Arc;

use chrono::Utc;
use evenkeel_config::{RevocationFile, RevocationLists};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, UnixTime};
use tokio::sync::watch;

use super::file_stamp::{FileStamp, stamp_of};

/// The last good lists of a listener's `crl`. They outlive a reload, since connections do.
#[derive(Debug)]
pub struct Revocations {
    file: RevocationFile,
    lists: watch::Sender<RevocationLists>,
    /// Held during a read, so that an older version of the file never replaces a newer one.
    reader: Mutex<Reader>,
    error: Mutex<Option<String>>,
}

#[derive(Debug, Default)]
struct Reader {
    /// The file's stamps at the last look, and at the last read that succeeded.
    seen: Option<FileStamp>,
    read: Option<FileStamp>,
    has_logged_expiry: bool,
}

/// One connection's view of the lists. It must be made before the handshake, so that it misses no change.
pub struct RevocationWatch(watch::Receiver<RevocationLists>);

impl Revocations {
    pub fn new(file: &RevocationFile, lists: &RevocationLists) -> Arc<Self> {
        Arc::new(Self {
            file: file.clone(),
            lists: watch::Sender::new(lists.clone()),
            reader: Mutex::default(),
            error: Mutex::default(),
        })
    }

    pub fn lists(&self) -> RevocationLists {
        self.lists.borrow().clone()
    }

    pub fn watch(&self) -> RevocationWatch {
        RevocationWatch(self.lists.subscribe())
    }

    /// Reads the file if it has changed, once it has stayed the same between two calls: half of its lists are
    /// a valid file too. A read that fails is repeated at each call. It blocks.
    pub fn refresh(&self) {
        let mut reader = self.reader.lock();
        let stamp = Some(stamp_of(&self.file.path));
        let is_quiet = std::mem::replace(&mut reader.seen, stamp) == stamp;
        if is_quiet && reader.read != stamp {
            reader.read = stamp.filter(|_| self.read());
        }
        let expiry = self.expiry_warning();
        if let Some(warning) = expiry.as_ref().filter(|_| !reader.has_logged_expiry) {
            tracing::warn!("{warning}");
        }
        reader.has_logged_expiry = expiry.is_some();
    }

    /// Reads the file at once, as a reload does. It blocks.
    pub fn reload(&self) {
        let mut reader = self.reader.lock();
        self.read();
        reader.read = None;
    }

    /// Sentences on a file that cannot be used, and on a list that has expired.
    pub fn errors(&self) -> impl Iterator<Item = String> {
        let error = self.error.lock().clone();
        let error = error.map(|error| format!("The old revocation lists stay in use: {error}"));
        error.into_iter().chain(self.expiry_warning())
    }

    fn expiry_warning(&self) -> Option<String> {
        let warning = self.lists.borrow().expiry_warning(Utc::now().timestamp())?;
        Some(format!("{}: {warning}", self.file.path.display()))
    }

    /// Returns whether the file could be used.
    fn read(&self) -> bool {
        let read = self.file.read().map_err(|error| error.to_string());
        let last_error = std::mem::replace(&mut *self.error.lock(), read.as_ref().err().cloned());
        match &read {
            Ok(lists) if lists.digest == self.lists().digest => {}
            Ok(lists) => {
                self.lists.send_replace(lists.clone());
                tracing::info!(file = %self.file.path.display(), "using new revocation lists");
            }
            Err(error) if last_error.as_ref() == Some(error) => {}
            Err(error) => tracing::warn!("the old revocation lists stay in use: {error}"),
        }
        read.is_ok()
    }
}

impl RevocationWatch {
    /// Returns the reason once new lists would not let in the client that has shown `chain`.
    pub async fn until_refused(mut self, chain: Vec<CertificateDer<'static>>) -> rustls::Error {
        if let Some((leaf, intermediates)) = chain.split_first() {
            while self.0.changed().await.is_ok() {
                let lists = self.0.borrow_and_update().clone();
                if let Err(error) = lists.verify(leaf, intermediates, UnixTime::now()) {
                    return error;
                }
            }
        }
        std::future::pending().await
    }
}
