//! The Debian package as a set of files.

use std::fs;
use std::process::Command;

use super::{CHECKOUT, outcome, output_of};
use crate::harness::*;

pub const DEFAULT_FILE: &str = "etc/evenkeel/evenkeel.yaml";
const UNIT: &str = "usr/lib/systemd/system/evenkeel.service";

/// Packs the test build. Returns a root with the package's files, its control files in `DEBIAN`,
/// and itself as `evenkeel.deb`.
pub fn unpacked() -> Site {
    let (root, built) = (Site::new(), Site::new());
    let mut build = Command::new(format!("{CHECKOUT}/scripts/package"));
    // An unoptimized build is large, and slow to pack tightly.
    build.env("DPKG_DEB_COMPRESSOR_TYPE", "gzip").env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    let output = output_of(build.arg(env!("CARGO_BIN_EXE_evenkeel")).arg(built.path("")));
    let package = output.trim();
    output_of(Command::new("dpkg-deb").args(["--raw-extract", package]).arg(root.path("")));
    fs::rename(package, root.path("evenkeel.deb")).unwrap();
    root
}

pub fn read(root: &Site, file: &str) -> String {
    fs::read_to_string(root.path(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
}

/// The unit, with its absolute paths led into `root`.
fn unit(root: &Site) -> String {
    let prefix = root.path("").display().to_string();
    read(root, UNIT).replace(" /", &format!(" {prefix}")).replace("=/", &format!("={prefix}"))
}

/// The values that the unit gives `key`, with its one variable expanded.
pub fn settings(root: &Site, key: &str) -> Vec<String> {
    let unit = unit(root);
    let values = |prefix: String| unit.lines().filter_map(move |line| line.strip_prefix(&prefix));
    let file = values("Environment=EVENKEEL_CONFIG=".into()).next().unwrap();
    values(format!("{key}=")).map(|value| value.replace("${EVENKEEL_CONFIG}", file)).collect()
}

#[test]
#[ignore = "needs dpkg-dev, lintian and systemd-analyze"]
fn the_package_is_whole_and_passes_debians_and_systemds_checks() {
    let root = unpacked();
    for (file, part) in [
        ("DEBIAN/control", concat!("Version: ", env!("CARGO_PKG_VERSION"), "\n")),
        ("DEBIAN/control", "libc6 (>= "),
        ("DEBIAN/conffiles", DEFAULT_FILE),
        ("usr/share/bash-completion/completions/evenkeel", "--upgrade"),
        ("usr/share/fish/vendor_completions.d/evenkeel.fish", "complete -c evenkeel"),
        ("usr/share/zsh/vendor-completions/_evenkeel", "#compdef evenkeel"),
        ("usr/share/evenkeel/evenkeel.schema.json", "health_check"),
    ] {
        assert_contains(&read(&root, file), part);
    }
    // The manual links to these, and the examples to each other.
    let examples = root.path("usr/share/doc/evenkeel/conf");
    output_of(Command::new("diff").arg("-r").arg(examples).arg(format!("{CHECKOUT}/conf")));

    // These judge the account and the host name of whoever runs the test.
    let builder = "bogus-mail-host,bogus-mail-host-in-debian-changelog,root-in-contact";
    let mut lintian = Command::new("lintian");
    lintian.args(["--no-cfg", "--fail-on", "error,warning", "--suppress-tags", builder]);
    output_of(lintian.arg(root.path("evenkeel.deb")));

    let file = root.write("evenkeel.service", unit(&root)).path("evenkeel.service");
    let analyze = |arguments: &str| {
        let (passed, output) =
            outcome(Command::new("systemd-analyze").args(arguments.split(' ')).arg(&file));
        assert!(passed, "{output}");
        output
    };
    // A misspelt setting is only a warning.
    let warnings = analyze("verify --man=no");
    assert!(!warnings.contains("evenkeel"), "{warnings}");
    analyze("security --offline=true --threshold=20");
}
