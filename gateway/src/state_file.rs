//! The operator's overrides on disk, with the rollbacks that are in force.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, ensure};
use evenkeel_config::Address;
use evenkeel_policy::SplitOverride;
use evenkeel_pool::{Override, Overrides};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::atomic_file;
use crate::generation::Generation;
use crate::telemetry::ProcessMetrics;

const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    overrides: Vec<Row>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    splits: Vec<SplitOverride>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    pool: String,
    address: Address,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    weight: Option<u16>,
    #[serde(default)]
    drain: bool,
}

pub struct StateFile {
    path: PathBuf,
    /// Whether what is on disk has been loaded. Also lets one save run at a time.
    is_loaded: Mutex<bool>,
    is_retired: AtomicBool,
}

impl StateFile {
    /// Fails only if the file could never be written: its directory is missing.
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        let file = Self {
            path: std::path::absolute(path)?,
            is_loaded: Mutex::new(false),
            is_retired: false.into(),
        };
        let directory = file.directory();
        ensure!(
            directory.is_dir(),
            "server.state_file: there is no directory {}",
            directory.display()
        );
        Ok(file)
    }

    /// Adds the backends' overrides to `overrides`, and returns those of splits, which need routes to apply to.
    ///
    /// A damaged file is reported and left alone, and the gateway starts without it: refusing to
    /// start would turn a lost drain into an outage.
    pub fn load(&self, overrides: &Overrides, metrics: &ProcessMetrics) -> Vec<SplitOverride> {
        match self.read() {
            Ok(stored) => {
                add_missing(stored.overrides, overrides);
                *self.is_loaded.lock() = true;
                stored.splits
            }
            Err(error) => {
                metrics.state_file_failing.set(1);
                tracing::error!("starting without overrides: {error:#}");
                Vec::new()
            }
        }
    }

    /// The directory may be shared with other programs, so a draft must begin as a state file does.
    pub fn remove_abandoned_drafts(&self) {
        const OPENING: &[u8] = br#"{"version":1,"overrides":"#;
        atomic_file::remove_abandoned_drafts(self.directory(), |file: &File| {
            let mut start = Vec::new();
            let _ = file.take(2 * OPENING.len() as u64).read_to_end(&mut start);
            start.retain(|byte| !byte.is_ascii_whitespace());
            !start.is_empty() && (start.starts_with(OPENING) || OPENING.starts_with(&start))
        });
    }

    /// The file is another process's from now on.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    /// What is wrong with the file on disk.
    pub fn fault(&self) -> Option<anyhow::Error> {
        self.read().err()
    }

    /// Blocks until the disk has the overrides as they are now. A file that could not be loaded before is
    /// loaded first, which may add to them. `generation` is asked only once it is this call's turn to write.
    pub fn save(
        &self,
        overrides: &Overrides,
        generation: impl FnOnce() -> Arc<Generation>,
        metrics: &ProcessMetrics,
    ) -> Result<(), String> {
        let saved = self.write(overrides, generation);
        let saved =
            saved.map_err(|error| format!("overrides will not survive a restart: {error:#}"));
        let was_failing = metrics.is_state_file_failing();
        metrics.state_file_failing.set(saved.is_err().into());
        match (&saved, was_failing) {
            (Err(error), false) => tracing::error!("{error}"),
            (Ok(()), true) => tracing::info!("overrides are saved again"),
            _ => {}
        }
        saved
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// A missing file holds no overrides.
    fn read(&self) -> anyhow::Result<Stored> {
        let read = || {
            let text = match std::fs::read_to_string(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Stored::default()),
                other => other?,
            };
            let text = text.trim_start_matches('\u{feff}');
            let Versioned { version } = serde_json::from_str(text)?;
            ensure!(version == VERSION, "it has version {version}, and this build reads {VERSION}");
            Ok(serde_json::from_str::<Stored>(text)?)
        };
        read().with_context(|| {
            let path = self.path.display();
            format!(
                "state file {path} is damaged or unreadable, and is left as it is until mended or removed"
            )
        })
    }

    fn write(
        &self,
        overrides: &Overrides,
        generation: impl FnOnce() -> Arc<Generation>,
    ) -> anyhow::Result<()> {
        let mut is_loaded = self.is_loaded.lock();
        if self.is_retired.load(Relaxed) {
            return Ok(());
        }
        let path = self.path.display();
        let stored = self.read()?;
        let generation = generation();
        let routes = &generation.policy.router.groups;
        if !*is_loaded {
            add_missing(stored.overrides, overrides);
            routes.add_missing_overrides(stored.splits);
            *is_loaded = true;
        }
        let rows = overrides.all().into_iter();
        let rows = rows.map(|(pool, address, Override { weight, drain, .. })| Row {
            pool,
            address,
            weight,
            drain,
        });
        let stored =
            Stored { version: VERSION, overrides: rows.collect(), splits: routes.overrides() };
        let text = serde_json::to_string_pretty(&stored)?;
        atomic_file::replace(&self.path, (text + "\n").as_bytes())
            .with_context(|| format!("cannot write state file {path}"))?;
        Ok(())
    }
}

/// An override that the operator has set since the start comes before the file's.
fn add_missing(rows: Vec<Row>, overrides: &Overrides) {
    for Row { pool, address, weight, drain } in rows {
        overrides.edit(&pool, address, |set| {
            if *set == Override::default() {
                (set.weight, set.drain) = (weight, drain);
            }
        });
    }
}
