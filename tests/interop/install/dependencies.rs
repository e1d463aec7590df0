//! That `deny.toml` can fail. `make lint` applies it to the real dependencies.

use std::fs;
use std::process::Command;

use super::{CHECKOUT, outcome};
use crate::harness::*;

/// Runs one of cargo-deny's checks on a program with these dependencies: name, version and licence.
fn check(which: &str, crates: &[[&str; 3]]) -> (bool, String) {
    let manifest = |[name, version, licence]: [&str; 3]| {
        format!(
            "package = {{name = '{name}', version = '{version}', license = '{licence}'}}\n\
             lib.path = 'lib.rs'\n"
        )
    };
    let (site, mut program) = (Site::new(), manifest(["app", "1.0.0", "MIT"]));
    for (n, &[name, version, licence]) in crates.iter().enumerate() {
        fs::create_dir(site.path(&n.to_string())).unwrap();
        site.write(&format!("{n}/Cargo.toml"), manifest([name, version, licence]));
        program += &format!(
            "dependencies.d{n} = {{package = '{name}', version = '{version}', path = '{n}'}}\n"
        );
    }
    site.write("Cargo.toml", program);
    let mut deny = Command::new("cargo-deny");
    deny.current_dir(site.path("")).args(["--offline", "check", which]);
    deny.args(["--allow", "license-not-encountered", "--config"]);
    outcome(deny.arg(format!("{CHECKOUT}/deny.toml")))
}

#[test]
#[ignore = "needs cargo-deny"]
fn a_second_tls_stack_and_a_copyleft_licence_are_refused() {
    let (rustls, provider) = (["rustls", "0.23.0", "MIT"], ["aws-lc-rs", "1.0.0", "ISC"]);
    for which in ["bans", "licenses"] {
        let (passed, output) = check(which, &[rustls, provider]);
        assert!(passed, "{output}");
    }
    for (which, other, fault) in [
        ("bans", ["rustls", "0.21.0", "MIT"], "error[duplicate]"),
        ("bans", ["boring-sys", "4.0.0", "MIT"], "error[banned]"),
        ("bans", ["openssl-sys", "0.9.0", "MIT"], "error[banned]"),
        ("licenses", ["other", "1.0.0", "GPL-3.0-only"], "error[rejected]"),
    ] {
        let (passed, output) = check(which, &[rustls, provider, other]);
        assert!(!passed && output.contains(fault), "{other:?}: {output}");
    }
}
