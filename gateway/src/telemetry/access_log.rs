//! The access log's file. A thread of its own writes it, so a stuck disk costs lines, not requests.
//!
//! Each request thread appends to a backlog of its own. The writer takes them all, and merges their
//! lines in the order that the requests ended.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::Thread;
use std::time::Duration;

use anyhow::Context;
use evenkeel_config::AccessLogConfig;
use evenkeel_policy::{AccessLog, AccessRecord, ConnectionRecord};
use evenkeel_pool::PerThread;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::time::Instant;

use super::line_file::{LineFile, Unwritten};

/// How much of one thread's may wait for the disk.
const MAX_BACKLOG_BYTES: usize = 8 << 20;
/// A backlog's memory is kept for reuse up to this size.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// Lines are gathered for this long, so that there are few wake-ups and writes.
const BATCH_TIME: Duration = Duration::from_millis(20);

/// The thread ends once this is dropped and the backlogs are written.
pub struct AccessLogFile {
    writer: Thread,
    state: Arc<State>,
}

struct State {
    config: AccessLogConfig,
    backlogs: PerThread<Mutex<Backlog>>,
    is_writing: AtomicBool,
    must_reopen: AtomicBool,
    is_closed: AtomicBool,
    dropped: IntCounter,
}

#[derive(Default)]
struct Backlog {
    text: Vec<u8>,
    /// When each line's request ended, and where the line does.
    ends: Vec<(Instant, usize)>,
}

fn open(config: &AccessLogConfig) -> anyhow::Result<LineFile> {
    let Some(path) = &config.path else {
        return Ok(LineFile::of_stream(std::io::stdout())?);
    };
    LineFile::open(path).with_context(|| format!("access_log.path: cannot open {}", path.display()))
}

impl AccessLogFile {
    /// Lines that are lost are counted in `dropped`.
    pub fn open(config: AccessLogConfig, dropped: IntCounter) -> anyhow::Result<Self> {
        let file = open(&config)?;
        let state = Arc::new(State {
            config,
            backlogs: PerThread::default(),
            is_writing: false.into(),
            must_reopen: false.into(),
            is_closed: false.into(),
            dropped,
        });
        let (thread, shared) =
            (std::thread::Builder::new().name("access-log".into()), state.clone());
        let writer = thread.spawn(move || shared.write_until_closed(file))?.thread().clone();
        Ok(Self { writer, state })
    }

    pub fn config(&self) -> &AccessLogConfig {
        &self.state.config
    }

    /// For log rotation.
    pub fn reopen(&self) {
        self.state.must_reopen.store(true, SeqCst);
        self.writer.unpark();
    }

    pub fn is_written(&self) -> bool {
        self.state.backlogs.iter().all(|backlog| backlog.lock().ends.is_empty())
            && !self.state.is_writing.load(SeqCst)
    }

    /// Has `write_line` add a line to this thread's backlog, unless that is full.
    fn append(&self, write_line: impl FnOnce(&mut Vec<u8>), now: Instant) {
        let Backlog { text, ends } = &mut *self.state.backlogs.local().lock();
        if text.len() >= MAX_BACKLOG_BYTES {
            self.state.dropped.inc();
            return;
        }
        write_line(text);
        ends.push((now, text.len()));
        if ends.len() == 1 {
            self.writer.unpark();
        }
    }
}

impl AccessLog for AccessLogFile {
    fn write(&self, record: &AccessRecord<'_>, now: Instant) {
        self.append(|text| record.write_line(&self.state.config, text), now);
    }

    fn write_connection(&self, record: &ConnectionRecord<'_>, now: Instant) {
        self.append(|text| record.write_line(&self.state.config, text), now);
    }
}

impl Drop for AccessLogFile {
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);
        self.writer.unpark();
    }
}

impl State {
    fn write_until_closed(&self, mut file: LineFile) {
        let (mut taken, mut was_failing, mut is_closed) = (Vec::new(), false, false);
        let mut has_reopening_failed = false;
        while !is_closed {
            std::thread::park();
            std::thread::sleep(BATCH_TIME);
            is_closed = self.is_closed.load(SeqCst);
            self.is_writing.store(true, SeqCst);
            self.swap_backlogs(&mut taken);
            if self.must_reopen.swap(false, SeqCst) || has_reopening_failed {
                let reopened = open(&self.config).map(|next| file.switch_to(next));
                if let Err(error) = &reopened
                    && !has_reopening_failed
                {
                    tracing::error!("keeping the old access log for now: {error:#}");
                }
                has_reopening_failed = reopened.is_err();
            }
            let written = match &taken[..] {
                [only] => file.write_lines(&only.text),
                several => file.write_lines(&merged(several)),
            };
            if let Err(Unwritten { lines, cause }) = &written {
                self.dropped.inc_by(*lines);
                if !was_failing {
                    tracing::error!("cannot write the access log: {cause}");
                }
            }
            was_failing = written.is_err();
            taken.iter_mut().for_each(Backlog::clear);
            self.is_writing.store(false, SeqCst);
        }
    }

    /// All are locked at once, so that no line is taken while an earlier one is left.
    fn swap_backlogs(&self, empty: &mut Vec<Backlog>) {
        let mut locked: Vec<_> = self.backlogs.iter().map(Mutex::lock).collect();
        empty.resize_with(locked.len(), Backlog::default);
        locked.iter_mut().zip(empty).for_each(|(full, empty)| std::mem::swap(&mut **full, empty));
    }
}

impl Backlog {
    fn clear(&mut self) {
        if self.text.capacity() > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        self.text.clear();
        self.ends.clear();
    }
}

fn merged(backlogs: &[Backlog]) -> Vec<u8> {
    let mut lines = Vec::new();
    for Backlog { text, ends } in backlogs {
        let mut start = 0;
        lines.extend(
            ends.iter().map(|&(at, end)| (at, &text[std::mem::replace(&mut start, end)..end])),
        );
    }
    lines.sort_by_key(|&(at, _)| at);
    lines.into_iter().map(|(_, line)| line).collect::<Vec<_>>().concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threads_lines_are_merged_by_time() {
        let start = Instant::now();
        let backlog = |text: &str, ends: [(u64, usize); 2]| Backlog {
            text: text.into(),
            ends: ends.map(|(at, end)| (start + Duration::from_secs(at), end)).into(),
        };
        let backlogs = [backlog("b\ncc\n", [(2, 2), (3, 5)]), backlog("a\nd\n", [(1, 2), (4, 4)])];
        assert_eq!(merged(&backlogs), b"a\nb\ncc\nd\n");
    }
}
