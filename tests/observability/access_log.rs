//! The access log.

use nix::sys::signal::Signal;
use rustix::process::Resource;
use serde_json::Value;

use crate::harness::*;

async fn lines(gateway: &Gateway, file: &str, count: usize) -> Vec<String> {
    let read = || std::fs::read_to_string(gateway.site.path(file)).unwrap_or_default();
    eventually("the lines are written", async || read().matches('\n').count() == count).await;
    read().lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_line_has_each_attempt_and_no_secret_and_follows_a_rotation() {
    let (dead, [b]) = (unused_address(), backends().await);
    let pool = with_pool(format!("algorithm: swrr, backends: [{dead}, {b}]"));
    let gateway = Gateway::start(&format!("access_log: {{path: access.log}}\n{pool}")).await;
    gateway.raw(b"GET /a?key=secret HTTP/1.0\r\nUser-Agent: \"odd\" \xff\r\n\r\n").await;
    gateway.raw("GET /../a HTTP/1.0\r\n\r\n").await;
    let written = lines(&gateway, "access.log", 2).await;
    let [served, refused] =
        [0, 1].map(|line| serde_json::from_str::<Value>(&written[line]).unwrap());
    assert_eq!(
        (&served["path"], &served["status"], &served["pool"]),
        (&"/a".into(), &200.into(), &"app".into())
    );
    assert_eq!(served["request_id"], b.got("/a?key=secret")[0].header("x-request-id").unwrap());
    assert_contains(&served["attempts"][0]["error"].to_string(), "Connection refused");
    assert_eq!(
        (&served["attempts"][1]["backend"], &served["attempts"][1]["status"]),
        (&b.to_string().into(), &200.into())
    );
    assert_contains(&refused["error"].to_string(), "leaving its route");

    std::fs::rename(gateway.site.path("access.log"), gateway.site.path("old.log")).unwrap();
    gateway.process.signal(Signal::SIGUSR1);
    eventually("it is reopened", async || gateway.site.path("access.log").exists()).await;
    gateway
        .reload(&format!("access_log: {{path: access.log, format: combined, query: true}}\n{pool}"))
        .await;
    gateway.raw("GET /a?b HTTP/1.0\r\nUser-Agent: \"odd\"\r\n\r\n").await;
    let line = lines(&gateway, "access.log", 1).await.remove(0);
    assert!(line.starts_with("127.0.0.1 - - ["));
    assert_contains(&line, r#"] "GET /a?b HTTP/1.0" 200 1 "-" "\x22odd\x22" "#);
    assert_contains(&line, &format!("{b} 200 0."));
}

#[tokio::test]
async fn a_stuck_log_drops_lines_and_no_request() {
    let ([a], site) = (backends().await, Site::new());
    assert!(std::process::Command::new("mkfifo").arg(site.path("log")).status().unwrap().success());
    let _never_read =
        std::fs::File::options().read(true).write(true).open(site.path("log")).unwrap();
    let mut gateway = site
        .start(&format!(
            "server: {{threads: 1}}\naccess_log: {{path: log}}\n{}",
            with_pool(format!("backends: [{a}]"))
        ))
        .await;
    let long = format!("/{}", "x".repeat(50_000));
    for _ in 0..200 {
        assert_eq!(gateway.get(&long).await.0, 200);
    }
    assert!(gateway.metric("access_log_dropped_lines_total").await > Some(0.0));
    gateway.process.signal(Signal::SIGTERM);
    assert!(gateway.process.exit().await.success());
}

const LOGGING: &str = "access_log: {path: access.log}\nroutes: [{respond: {body: ok}}]";

fn path_of(line: &str) -> Value {
    serde_json::from_str::<Value>(line).unwrap()["path"].take()
}

#[tokio::test]
async fn lines_are_whole_after_a_full_disk_and_after_a_crash() {
    // A limit on the size of files stands in for the disk. The gateway's own log stays under it.
    let (site, fragment) = (Site::new(), "x".repeat(100_000));
    site.write("access.log", &fragment).configure(LOGGING);
    let mut run = std::process::Command::new("sh");
    run.args(["-c", r#"trap "" XFSZ; exec "$0" run -c "$1""#]);
    run.arg(evenkeel().get_program()).arg(site.path("evenkeel.yaml"));
    let gateway = site.attach(Process::spawn(&mut run)).await;
    gateway.get("/first").await;
    lines(&gateway, "access.log", 2).await;

    let size = gateway.site.path("access.log").metadata().unwrap().len();
    let full_disk = gateway.process.limit(Resource::Fsize, size + 50);
    gateway.get("/lost").await;
    gateway.until_logged("cannot write the access log").await;
    drop(full_disk);
    gateway.get("/last").await;
    let written = lines(&gateway, "access.log", 3).await;
    assert!(written[0] == fragment);
    assert_eq!([path_of(&written[1]), path_of(&written[2])], ["/first", "/last"]);
    assert_eq!(gateway.metric("access_log_dropped_lines_total").await, Some(1.0));
}

#[tokio::test]
async fn a_rotation_that_failed_for_want_of_descriptors_is_tried_again() {
    let gateway = Gateway::start(LOGGING).await;
    gateway.get("/before").await;
    lines(&gateway, "access.log", 1).await;
    std::fs::rename(gateway.site.path("access.log"), gateway.site.path("old.log")).unwrap();
    let shortage = gateway.process.limit(Resource::Nofile, 0);
    gateway.process.signal(Signal::SIGUSR1);
    gateway.until_logged("keeping the old access log").await;
    drop(shortage);
    gateway.get("/after").await;
    assert_eq!(path_of(&lines(&gateway, "access.log", 1).await[0]), "/after");
}
