//! Each way to install, tried outside the checkout and without changing the host.

mod cargo;
mod dependencies;
mod package;
mod sandbox;
mod service;

use std::process::{Command, Output};

use crate::harness::*;

pub const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Has no deadline, since builds take minutes.
fn run(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
}

/// Whether it succeeded, and all that it printed.
fn outcome(command: &mut Command) -> (bool, String) {
    let Output { status, stdout, stderr } = run(command);
    (status.success(), String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned())
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = run(command);
    let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(status.success(), "{command:?} failed:\n{stdout}{stderr}");
    stdout.into_owned()
}

/// Waits until a gateway that the caller has started listens.
pub async fn serving(mut process: Process, site: Site) -> Gateway {
    let address = logged_address(&mut process, "proxy").await;
    let admin = logged_address(&mut process, "admin").await;
    Gateway { process, site, address, admin }
}
