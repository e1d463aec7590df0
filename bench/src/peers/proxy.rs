//! The proxies, and how each is started.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use super::case::Case;
use super::setting::{Setting, evenkeel, haproxy, nginx};
use crate::origin::start_nginx;
use crate::process::{Running, raise_descriptor_limit};

/// The one that the targets are about.
pub const OURS: &str = "Evenkeel";
/// Its gzip sets the size that the gateway's compressed JSON may have.
pub const NGINX: &str = "nginx";
/// It gives up smooth turns, and so need not look at every backend for a pick.
pub const NGINX_RANDOM: &str = "nginx random";
/// With fewer backends than this, `random` gains nginx too little to be worth a turn.
const MANY_BACKENDS: u32 = 500;

pub struct Proxy {
    pub name: String,
    pub program: PathBuf,
    pub family: Family,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Evenkeel { fast_path: bool },
    Nginx { balancing: &'static str },
    Haproxy,
}

impl Family {
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Evenkeel { .. })
    }
}

impl Proxy {
    /// [`OURS`] comes first.
    pub fn all(
        build: &Path,
        beside: &[PathBuf],
        tengine: Option<&Path>,
    ) -> anyhow::Result<Vec<Self>> {
        let new =
            |name: &str, program: PathBuf, family| Self { name: name.into(), program, family };
        let found =
            |path: &Path| path.canonicalize().with_context(|| format!("no {}", path.display()));
        let ours = Family::Evenkeel { fast_path: true };
        let mut all = vec![
            new(OURS, build.join("evenkeel"), ours),
            new(NGINX, "nginx".into(), Family::Nginx { balancing: "" }),
            new(NGINX_RANDOM, "nginx".into(), Family::Nginx { balancing: "random;" }),
            new("HAProxy", "haproxy".into(), Family::Haproxy),
        ];
        if let Some(path) = tengine {
            all.push(new("Tengine", found(path)?, Family::Nginx { balancing: "vnswrr;" }));
        }
        all.push(new(
            "No fast path",
            build.join("evenkeel"),
            Family::Evenkeel { fast_path: false },
        ));
        for directory in beside {
            let name = format!("{OURS} ({})", directory.file_name().unwrap_or_default().display());
            all.push(new(&name, found(&directory.join("evenkeel"))?, ours));
        }
        Ok(all)
    }

    /// Whether it takes part in `case`. It is left out if it cannot do the case, or would only
    /// repeat another's figure.
    pub fn runs(&self, case: &Case) -> bool {
        match self.family {
            Family::Evenkeel { fast_path } => fast_path || !(case.has_handshakes() || case.is_tcp),
            // Its `stream` module is a package of its own.
            Family::Nginx { .. } if case.is_tcp => false,
            Family::Nginx { .. } => self.name != NGINX_RANDOM || case.backends >= MANY_BACKENDS,
            Family::Haproxy => haproxy::can_serve(case),
        }
    }

    /// `command` runs [`Self::program`], and has no arguments yet.
    pub fn start(&self, mut command: Command, setting: &Setting<'_>) -> anyhow::Result<Running> {
        let Setting { case, directory, .. } = setting;
        let descriptors = raise_descriptor_limit()?;
        command.current_dir(directory);
        match self.family {
            Family::Evenkeel { fast_path } => {
                fs::write(directory.join("evenkeel.yaml"), evenkeel::config(setting, fast_path))?;
                run_evenkeel(command, directory)
            }
            Family::Nginx { balancing } => {
                let (main, http) = (nginx::main(case), nginx::http(setting, balancing));
                start_nginx(command, directory, descriptors, &main, &http)
            }
            Family::Haproxy => {
                fs::write(directory.join("routes.map"), haproxy::map(case))?;
                fs::write(directory.join("haproxy.cfg"), haproxy::config(setting, descriptors))?;
                command.args(["-db", "-f", "haproxy.cfg"]);
                command.stdout(File::create(directory.join("access.log"))?);
                command.spawn().map(Running).context("cannot run taskset")
            }
        }
    }
}

/// Runs the gateway on the evenkeel.yaml in `directory`. `command` has no arguments yet.
pub fn run_evenkeel(mut command: Command, directory: &Path) -> anyhow::Result<Running> {
    command.args(["run", "-c", "evenkeel.yaml"]).current_dir(directory);
    command.env("EVENKEEL_LOG", "off,evenkeel=error");
    command.spawn().map(Running).context("cannot run taskset")
}
