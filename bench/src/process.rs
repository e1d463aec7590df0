//! The programs that a benchmark starts, and what they use.

use std::ffi::OsStr;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;

/// Where load and origin run.
pub const LOAD_CORE: &str = "1";

/// Ends the process and its workers when dropped.
pub struct Running(pub Child);

impl Running {
    /// Its own id, then those of its children.
    pub fn ids(&self) -> Vec<u32> {
        let id = self.0.id();
        let is_child = |other: &u32| {
            let status = fs::read_to_string(format!("/proc/{other}/status"));
            status.is_ok_and(|status| field(&status, "PPid:") == Some(id.into()))
        };
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        [id].into_iter().chain(ids.filter(is_child)).collect()
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Fails if the process exits first.
    pub fn wait_until_ready(&mut self, is_ready: impl Fn() -> bool) -> anyhow::Result<()> {
        wait_until("it is ready", || is_ready() || self.has_exited())?;
        ensure!(!self.has_exited(), "it did not start");
        Ok(())
    }

    /// User and system time so far, with that of the threads which have ended.
    pub fn cpu(&self) -> anyhow::Result<Duration> {
        let of = |id| Ok(ClockId::pid_cpu_clock_id(Pid::from_raw(id as i32))?.now()?.into());
        self.ids().into_iter().map::<anyhow::Result<Duration>, _>(of).sum()
    }

    /// User and system time so far, of the living threads whose name starts with `prefix`.
    pub fn cpu_of_threads(&self, prefix: &str) -> anyhow::Result<Duration> {
        let mut nanos = 0;
        for id in self.ids() {
            for thread in fs::read_dir(format!("/proc/{id}/task"))? {
                let thread = thread?.path();
                // A thread may end while it is being read.
                let read = |file| fs::read_to_string(thread.join(file)).unwrap_or_default();
                if read("comm").starts_with(prefix) {
                    nanos += field(&read("schedstat"), "").unwrap_or(0);
                }
            }
        }
        Ok(Duration::from_nanos(nanos))
    }

    /// Resident memory without the program's code. Pages that workers share count once.
    pub fn memory_kib(&self) -> anyhow::Result<f64> {
        let of = |id| {
            let text = fs::read_to_string(format!("/proc/{id}/smaps_rollup"))?;
            field(&text, "Pss_Anon:").context("the kernel gives no Pss_Anon")
        };
        Ok(self.ids().into_iter().map(of).sum::<anyhow::Result<u64>>()? as f64)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another's.
        if !self.has_exited() {
            for id in self.ids() {
                let _ = kill(Pid::from_raw(id as i32), Signal::SIGKILL);
            }
            let _ = self.0.wait();
        }
    }
}

/// The first number on the line that starts with `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

pub fn free_address() -> std::io::Result<SocketAddr> {
    TcpListener::bind("127.0.0.1:0")?.local_addr()
}

/// `cores` is a list as taskset takes it.
pub fn on_cores(cores: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", cores]).arg(program).stdin(Stdio::null());
    command
}

pub fn wait_until(what: &str, holds: impl FnMut() -> bool) -> anyhow::Result<()> {
    // HAProxy can take a minute to start with 10,000 servers.
    wait_for(Duration::from_secs(300), what, holds)
}

pub fn wait_for(
    limit: Duration,
    what: &str,
    mut holds: impl FnMut() -> bool,
) -> anyhow::Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed() < limit, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Returns the new limit, which children inherit.
pub fn raise_descriptor_limit() -> anyhow::Result<u64> {
    let (_, hard) = getrlimit(RLIMIT_NOFILE)?;
    // HAProxy and nginx allocate by this limit, and systemd's can be a billion.
    let limit = hard.min(65_536);
    setrlimit(RLIMIT_NOFILE, limit, limit)?;
    Ok(limit)
}
