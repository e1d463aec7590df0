//! The proxies, and how each is started.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use super::setting::Setting;
use crate::origin::start_nginx;
use crate::process::{Running, raise_descriptor_limit};

/// The one that the targets are about.
pub const OURS: &str = "Evenkeel";
/// It gives up smooth turns, and so need not look at every backend for a pick.
pub const NGINX_RANDOM: &str = "nginx random";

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
            new("nginx", "nginx".into(), Family::Nginx { balancing: "" }),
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

    /// `command` runs [`Self::program`], and has no arguments yet.
    pub fn start(&self, mut command: Command, setting: &Setting<'_>) -> anyhow::Result<Running> {
        let Setting { case, directory, .. } = setting;
        command.current_dir(directory);
        match self.family {
            Family::Evenkeel { fast_path } => {
                fs::write(directory.join("evenkeel.yaml"), setting.evenkeel(fast_path))?;
                command.args(["run", "-c", "evenkeel.yaml"]);
                command.env("EVENKEEL_LOG", "off,evenkeel=error");
            }
            Family::Nginx { balancing } => {
                let main = format!("worker_processes {};", case.threads());
                let (connections, http) = (raise_descriptor_limit()?, setting.nginx(balancing));
                return start_nginx(command, directory, connections, &main, &http);
            }
            Family::Haproxy => {
                let routes: String = case.prefixes().map(|path| path + "/ app\n").collect();
                fs::write(directory.join("routes.map"), routes)?;
                fs::write(directory.join("haproxy.cfg"), setting.haproxy()?)?;
                command.args(["-db", "-f", "haproxy.cfg"]);
                command.stdout(File::create(directory.join("access.log"))?);
            }
        }
        command.spawn().map(Running).context("cannot run taskset")
    }
}
