//! The unit's commands and the default file, from an unpacked package. The test plays systemd.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::package::{DEFAULT_FILE, read, settings, unpacked};
use super::sandbox::{assert_the_unit_allows_what_was_traced, traced};
use super::{output_of, serving};
use crate::harness::*;

const TOKEN_FILE: &str = "etc/evenkeel/admin.token";

/// One of the unit's commands, under strace. What it leaves running is stopped on drop.
struct Step(Pid);

impl Step {
    fn start(root: &Site, key: &str, main_pid: u32) -> (Self, Process) {
        let mut command = traced(root);
        command.args(settings(root, key)[0].split(' ')).current_dir("/").process_group(0);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("MAINPID", main_pid.to_string());
        command.env("RUNTIME_DIRECTORY", root.path("run/evenkeel"));
        let process = Process::spawn(command.env("NOTIFY_SOCKET", root.path("notify")));
        (Self(Pid::from_raw(process.id() as i32)), process)
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

/// Runs the package's `postinst` on `root`, with nothing in place of the commands that would change the
/// host. Returns the admin token.
fn configure(root: &Site) -> String {
    let script = read(root, "DEBIAN/postinst")
        .replace("=/etc/", &format!("={}", root.path("etc/").display()))
        .replace(" /run/", &format!(" {}", root.path("run/").display()));
    for command in ["adduser", "chgrp", "deb-systemd-helper"] {
        let _ = std::os::unix::fs::symlink("/bin/true", root.path(command));
    }
    let mut postinst = Command::new("sh");
    postinst.env("PATH", format!("{}:/usr/bin:/bin", root.path("").display()));
    output_of(postinst.args(["-c", &script, "postinst", "configure"]));
    read(root, TOKEN_FILE)
}

/// Makes the unit's directories, and moves the default file to free ports. Returns its text.
fn prepare(root: &Site, [a, b]: [&Backend; 2]) -> String {
    for (key, parent) in
        [("StateDirectory", "var/lib"), ("LogsDirectory", "var/log"), ("RuntimeDirectory", "run")]
    {
        fs::create_dir_all(root.path(parent).join(&settings(root, key)[0])).unwrap();
    }
    let mut config = read(root, DEFAULT_FILE);
    for (shipped, ours) in [
        ("127.0.0.1:8080", unused_address().to_string()),
        ("127.0.0.1:9901", unused_address().to_string()),
        ("127.0.0.1:9001", a.to_string()),
        ("127.0.0.1:9002", b.to_string()),
        (" /var/", format!(" {}", root.path("var/").display())),
    ] {
        assert_contains(&config, shipped);
        config = config.replace(shipped, &ours);
    }
    root.write(DEFAULT_FILE, &config);
    config
}

/// Fails unless a process has already claimed to be the main one.
fn announced_main_pid(systemd: &UnixDatagram) -> u32 {
    systemd.set_nonblocking(true).unwrap();
    loop {
        let mut message = [0; 99];
        let length = systemd.recv(&mut message).unwrap();
        if let Some(pid) = str::from_utf8(&message[..length]).unwrap().strip_prefix("MAINPID=") {
            return pid.trim().parse().unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs dpkg-dev, strace and systemd-analyze"]
async fn the_packaged_service_reloads_and_upgrades_within_its_sandbox_and_fails_no_request() {
    let ([a, b], root) = (backends().await, unpacked());
    let token = configure(&root);
    assert_eq!(
        (token.len(), root.path(TOKEN_FILE).metadata().unwrap().permissions().mode() & 0o777),
        (64, 0o640)
    );
    assert_eq!(configure(&root), token, "an upgrade keeps the token");
    let config = prepare(&root, [&a, &b]);
    let systemd = UnixDatagram::bind(root.path("notify")).unwrap();
    let (_main, process) = Step::start(&root, "ExecStart", 0);
    let mut gateway = serving(process, root).await;
    assert_eq!(gateway.shares(4).await, "A2 B2");
    let (code, output) = gateway.cli(&format!("backend drain {a}")).await;
    assert!(code == 1 && output.contains("use sudo"), "{output}");
    assert_eq!(gateway.cli(&format!("backend drain {a} --token-file {TOKEN_FILE}")).await.0, 0);
    let (load, root, first) = (Load::start(&gateway), &gateway.site, gateway.process.id());
    let reload = async |main_pid| {
        let (step, mut process) = Step::start(root, "ExecReload", main_pid);
        (process.exit().await.success(), process.output(), step)
    };

    assert!(reload(first).await.0);
    gateway.until_logged("reloaded").await;
    root.write(DEFAULT_FILE, format!("{config}nonsense: 1"));
    let (succeeded, output, _) = reload(first).await;
    assert!(!succeeded && output.contains("nonsense"), "{output}");

    // As dpkg replaces it.
    fs::copy(root.path("usr/bin/evenkeel"), root.path("new")).unwrap();
    fs::rename(root.path("new"), root.path("usr/bin/evenkeel")).unwrap();
    root.write(DEFAULT_FILE, format!("{config}metrics: {{address: {a}}}"));
    let (succeeded, output, _) = reload(first).await;
    assert!(!succeeded && output.contains("did not take over"), "{output}");
    root.write(DEFAULT_FILE, &config);
    let (succeeded, output, _second) = reload(first).await;
    assert!(succeeded, "{output}");
    assert!(gateway.process.exit().await.success());

    // A new listener takes an upgrade, though the binary is the same.
    let metrics = unused_address();
    root.write(DEFAULT_FILE, format!("{config}metrics: {{address: {metrics}}}"));
    root.write("run/evenkeel/upgrade", "");
    let (succeeded, output, _third) = reload(announced_main_pid(&systemd)).await;
    assert!(succeeded && !root.path("run/evenkeel/upgrade").exists(), "{output}");
    assert_eq!(CLIENT.get(format!("http://{metrics}/metrics")).send().await.unwrap().status(), 200);

    assert!(!load.finish().await.contains('A'));
    assert_contains(&read(root, "var/lib/evenkeel/overrides.json"), &a.to_string());
    assert_contains(&read(root, "var/log/evenkeel/access.log"), &b.to_string());
    assert_the_unit_allows_what_was_traced(root);
}
