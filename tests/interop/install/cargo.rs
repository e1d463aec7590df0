//! `cargo install` and `cargo package`. As with any Git source, Cargo's cache keeps a clone.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{CHECKOUT, output_of, serving};
use crate::harness::*;

/// Kept between runs, so that builds can reuse their work.
fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// Shares compiled dependencies with the tests, but puts its products apart from theirs.
fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts that watch these would run again, here and in the next build of the tests.
    for (name, _) in std::env::vars() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|own| name.starts_with(own)) {
            cargo.env_remove(name);
        }
    }
    cargo.env("CARGO_BUILD_BUILD_DIR", scratch().parent().unwrap());
    cargo.env("CARGO_TARGET_DIR", scratch().join("products"));
    cargo
}

/// The URL of a repository of the checkout as it stands. The same files give the same commit.
fn snapshot() -> String {
    let repository = scratch().join("evenkeel.git");
    let _ = fs::remove_dir_all(&repository);
    let commit = "-c user.name=test -c user.email=test@localhost commit --message snapshot";
    for arguments in ["init", "add --all", commit] {
        let mut git = Command::new("git");
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", CHECKOUT).current_dir(CHECKOUT);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env_remove("GIT_INDEX_FILE");
        git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "@0 +0000")));
        output_of(git.args(arguments.split(' ')));
    }
    format!("file://{}", repository.display())
}

#[tokio::test]
#[ignore = "builds the program again"]
async fn cargo_installs_a_working_program_from_git() {
    let ([a], site) = (backends().await, Site::new());
    let install = ["install", "--locked", "--debug", "--git", &snapshot(), "gateway", "--root"];
    output_of(cargo().current_dir(site.path("")).args(install).arg(site.path("")));
    site.configure(&with_pool(format!("backends: [{a}]")));
    let mut run = Command::new(site.path("bin/evenkeel"));
    run.env_clear().current_dir(site.path("")).args(["run", "-c", "evenkeel.yaml"]);
    assert_eq!(serving(Process::spawn(&mut run), site).await.order(1).await, "A");
}

#[test]
#[ignore = "builds the library again"]
fn the_library_builds_from_its_own_package() {
    let package = ["package", "--locked", "--allow-dirty", "--package", "lb-algos"];
    // A package leaves the workspace's profile behind, and with it the compiled dependencies.
    let profile = ["--config", r#"profile.dev.package."*".debug=false"#];
    output_of(cargo().current_dir(CHECKOUT).args(package).args(profile));
    let files = output_of(cargo().current_dir(CHECKOUT).args(package).arg("--list"));
    for file in ["LICENSE", "README.md", "tests/data/nginx-swrr-order.json"] {
        assert_contains(&files, file);
    }
}
