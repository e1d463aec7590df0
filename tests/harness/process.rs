use std::io::{Read, Seek};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use tempfile::NamedTempFile;

use super::eventually;

/// A child whose output is kept, and shown if the test fails.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = tempfile::Builder::new().append(true).tempfile().unwrap();
        let sink = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn();
        let child = child.unwrap_or_else(|e| panic!("cannot run {:?}: {e}", command.get_program()));
        Self { child, output }
    }

    pub fn output(&self) -> String {
        let (mut file, mut bytes) = (self.output.reopen().unwrap(), Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// Sets a soft limit of the running process until the result is dropped.
    pub fn limit(&self, resource: Resource, limit: u64) -> impl Drop + use<> {
        let pid = rustix::process::Pid::from_raw(self.id() as i32);
        let lowered = Rlimit { current: Some(limit), ..getrlimit(resource) };
        let before = prlimit(pid, resource, lowered).unwrap();
        scopeguard::guard((), move |()| _ = prlimit(pid, resource, before))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.has_exited()).await;
        self.child.wait().unwrap()
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            eprintln!(
                "--- process {}\n{}",
                self.id(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
