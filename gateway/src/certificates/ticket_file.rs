//! The secret of `server.ticket_secret_file`, kept current without a reload.

use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use chrono::Utc;
use evenkeel_config::{ServerConfig, TicketSecret};
use parking_lot::Mutex;

use super::file_stamp::{FileStamp, stamp_of};
use super::ticket_keys::TicketKeys;

/// The last good secret of the file, with those before it. They outlive reloads and upgrades, since tickets do.
#[derive(Debug, Default)]
pub struct TicketFile {
    /// `None` while the configuration names no file. Handshakes read this, and never wait for the reader.
    keys: ArcSwapOption<TicketKeys>,
    /// Held during every change of `keys`, so that an older version of the file never replaces a newer one.
    reader: Mutex<Option<Reader>>,
    error: Mutex<Option<String>>,
}

#[derive(Debug)]
struct Reader {
    path: PathBuf,
    /// The file's stamps at the last look, and at the last read that succeeded.
    seen: Option<FileStamp>,
    read: Option<FileStamp>,
}

impl TicketFile {
    pub fn keys(&self) -> Option<Arc<TicketKeys>> {
        self.keys.load_full()
    }

    /// A sentence on a file that cannot be used.
    pub fn error(&self) -> Option<String> {
        let error = self.error.lock().clone()?;
        Some(format!("The old ticket secret stays in use: {error}"))
    }

    /// Watches the file that `server` names from now on, and takes its secret at once. If `server` names none, every
    /// secret is forgotten.
    pub async fn follow(self: &Arc<Self>, server: &ServerConfig) {
        let named = server.ticket_secret_file.clone().zip(server.ticket_secret.clone());
        if named.is_none() && self.keys().is_none() {
            return;
        }
        self.with_reader(|this, reader| {
            *this.error.lock() = None;
            let Some((path, secret)) = named else {
                *reader = None;
                return this.keys.store(None);
            };
            match reader {
                // The configuration's copy of the secret may be older than the one in use.
                Some(reader) if reader.path == path => this.read(reader),
                _ => {
                    this.change_to(secret);
                    *reader = Some(Reader { path, seen: None, read: None });
                }
            }
        })
        .await;
    }

    /// Takes over the secrets of the process that this one replaces, as earlier versions of this one's file.
    pub async fn inherit(self: &Arc<Self>, inherited: Option<TicketKeys>) {
        let Some(mut inherited) = inherited else { return };
        self.with_reader(move |this, _| {
            if let Some(own) = this.keys() {
                inherited.change_to(own.current().clone(), Utc::now().timestamp());
                this.keys.store(Some(inherited.into()));
            }
        })
        .await;
    }

    /// Reads the file if it has changed, once it has stayed the same between two calls: half of a long secret is a
    /// valid file too. A read that fails is repeated at each call. It blocks.
    pub fn refresh(&self) {
        let mut reader = self.reader.lock();
        let (Some(reader), Some(keys)) = (reader.as_mut(), self.keys()) else { return };
        // This changes nothing, except that expired secrets are forgotten.
        self.change_to(keys.current().clone());
        let stamp = Some(stamp_of(&reader.path));
        let is_quiet = std::mem::replace(&mut reader.seen, stamp) == stamp;
        if is_quiet && reader.read != stamp {
            self.read(reader);
        }
    }

    /// Runs `work` on a thread that may block, since a read of the file may be holding the reader.
    async fn with_reader(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Option<Reader>) + Send + 'static,
    ) {
        let this = self.clone();
        let _ = tokio::task::spawn_blocking(move || work(&this, &mut this.reader.lock())).await;
    }

    fn read(&self, reader: &mut Reader) {
        let stamp = stamp_of(&reader.path);
        let read = TicketSecret::read(&reader.path).map_err(|error| error.to_string());
        reader.read = read.is_ok().then_some(stamp);
        let last_error = std::mem::replace(&mut *self.error.lock(), read.as_ref().err().cloned());
        match read {
            Ok(secret) if self.keys().is_some_and(|keys| *keys.current() == secret) => {}
            Ok(secret) => {
                self.change_to(secret);
                tracing::info!(file = %reader.path.display(), "using a new ticket secret");
            }
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => tracing::warn!("the old ticket secret stays in use: {error}"),
        }
    }

    fn change_to(&self, secret: TicketSecret) {
        let mut keys =
            self.keys().map_or_else(|| TicketKeys::new(secret.clone()), Arc::unwrap_or_clone);
        keys.change_to(secret, Utc::now().timestamp());
        self.keys.store(Some(keys.into()));
    }
}
