//! Holds what strace saw against the unit's restrictions, which only systemd can enforce.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::output_of;
use super::package::settings;
use crate::harness::*;

/// A command that runs its arguments as the caller's own child, and records them and their
/// descendants in `root`.
pub fn traced(root: &Site) -> Command {
    fs::create_dir_all(root.path("traces")).unwrap();
    let mut strace = Command::new("strace");
    strace.args(["-D", "-ff", "-qq", "-e", "signal=none", "-o"]).arg(root.path("traces/thread"));
    strace
}

/// The system calls that a list such as `@system-service ioctl` stands for.
fn system_calls(list: &str) -> BTreeSet<String> {
    let expand = |name: &str| {
        if !name.starts_with('@') {
            return BTreeSet::from([name.to_owned()]);
        }
        let members = output_of(Command::new("systemd-analyze").args(["syscall-filter", name]));
        let members = members.lines().skip(1).filter(|line| !line.contains('#'));
        members.flat_map(system_calls).collect()
    };
    list.split_whitespace().flat_map(expand).collect()
}

pub fn assert_the_unit_allows_what_was_traced(root: &Site) {
    let filters = settings(root, "SystemCallFilter");
    let allowed = &system_calls(&filters[0]) - &system_calls(filters[1].strip_prefix('~').unwrap());
    let families = &settings(root, "RestrictAddressFamilies")[0];
    let writable = ["var/lib/evenkeel", "var/log/evenkeel"].map(|path| root.path(path));
    let traces = fs::read_dir(root.path("traces")).unwrap();
    let traces: Vec<_> =
        traces.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let mut seen = BTreeSet::new();
    for line in traces.iter().flat_map(|trace| trace.lines()) {
        // A thread that is killed can leave a call with no name.
        let Some((call, arguments)) = line.split_once('(').filter(|(call, _)| *call != "???")
        else {
            continue;
        };
        seen.insert(call);
        assert!(allowed.contains(call), "a filtered call: {line}");
        if call.starts_with("socket") {
            assert_contains(families, arguments.split(',').next().unwrap());
        }
        assert!(!arguments.contains("PROT_WRITE|PROT_EXEC"), "writable code: {line}");
        if call == "openat" && (line.contains("O_WRONLY") || line.contains("O_RDWR")) {
            let path = Path::new(arguments.split('"').nth(1).unwrap());
            let is_writable = writable.iter().any(|folder| path.starts_with(folder));
            assert!(is_writable || path == "/dev/null", "a write to a read-only place: {line}");
        }
    }
    assert!(seen.is_superset(&["accept4", "openat", "sendmsg", "socket"].into()), "{seen:?}");
}
