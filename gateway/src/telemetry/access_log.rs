//! The access log's file. A thread of its own writes it, so a stuck disk costs lines, not requests.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::Context;

use super::access_record::AccessRecord;
use crate::config::AccessLogConfig;

/// How much may wait for the disk.
const MAX_BACKLOG_BYTES: usize = 8 << 20;
/// Lines are gathered into writes of about this size.
const BATCH_BYTES: usize = 64 << 10;

/// The thread ends once this is dropped and the backlog is written.
pub struct AccessLog {
    lines: Sender<Vec<u8>>,
    shared: Arc<Shared>,
}

struct Shared {
    config: AccessLogConfig,
    backlog_bytes: AtomicUsize,
    must_reopen: AtomicBool,
    dropped: Arc<AtomicU64>,
}

fn open(config: &AccessLogConfig) -> anyhow::Result<File> {
    let Some(path) = &config.path else {
        return Ok(std::io::stdout().as_fd().try_clone_to_owned()?.into());
    };
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.with_context(|| format!("access_log.path: cannot open {}", path.display()))
}

impl AccessLog {
    /// Lines that are lost are counted in `dropped`.
    pub fn open(config: AccessLogConfig, dropped: Arc<AtomicU64>) -> anyhow::Result<Self> {
        let file = open(&config)?;
        let shared = Arc::new(Shared {
            config,
            backlog_bytes: 0.into(),
            must_reopen: false.into(),
            dropped,
        });
        let (lines, backlog) = channel();
        let writer = shared.clone();
        std::thread::Builder::new()
            .name("access-log".into())
            .spawn(move || writer.write_all(file, &backlog))?;
        Ok(Self { lines, shared })
    }

    pub fn config(&self) -> &AccessLogConfig {
        &self.shared.config
    }

    pub fn write(&self, record: &AccessRecord<'_>) {
        if self.shared.backlog_bytes.load(Relaxed) >= MAX_BACKLOG_BYTES {
            self.shared.dropped.fetch_add(1, Relaxed);
            return;
        }
        let line = record.line(&self.shared.config);
        self.shared.backlog_bytes.fetch_add(line.len(), Relaxed);
        let _ = self.lines.send(line);
    }

    /// For log rotation.
    pub fn reopen(&self) {
        self.shared.must_reopen.store(true, Relaxed);
        let _ = self.lines.send(Vec::new());
    }

    pub fn is_written(&self) -> bool {
        self.shared.backlog_bytes.load(Relaxed) == 0
    }
}

impl Shared {
    fn write_all(&self, mut file: File, backlog: &Receiver<Vec<u8>>) {
        let mut was_failing = false;
        while let Ok(mut batch) = backlog.recv() {
            while batch.len() < BATCH_BYTES
                && let Ok(line) = backlog.try_recv()
            {
                batch.extend(line);
            }
            if self.must_reopen.swap(false, Relaxed) {
                match open(&self.config) {
                    Ok(reopened) => file = reopened,
                    Err(error) => tracing::error!("keeping the old access log: {error:#}"),
                }
            }
            let written = file.write_all(&batch);
            if let Err(error) = &written {
                self.dropped
                    .fetch_add(batch.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
                if !was_failing {
                    tracing::error!("cannot write the access log: {error}");
                }
            }
            was_failing = written.is_err();
            self.backlog_bytes.fetch_sub(batch.len(), Relaxed);
        }
    }
}
