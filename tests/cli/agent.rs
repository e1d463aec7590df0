//! `evenkeel agent`.

use std::time::Instant;

use nix::sys::signal::Signal;

use crate::harness::*;

#[tokio::test]
async fn an_unchanged_backend_takes_part_through_the_agent() {
    let [a] = backends().await;
    let listen = format!("{}:0", a.address.ip());
    let mut agent = Process::spawn(evenkeel().args(["agent", "--listen", &listen]));
    let port = logged_address(&mut agent, "agent").await.port();
    let ralb = format!("{{interval: 100ms, poll: {{port: {port}, interval: 20ms}}}}");
    let gateway =
        Gateway::with_pool(format!("backends: [{a}], algorithm: ralb, ralb: {ralb}")).await;
    let is_plausible = |cpu: f64| cpu > 0.0 && cpu < 1.001;
    eventually("the host's CPU shows", async || {
        gateway.backend(&a).await["cpu"].as_f64().is_some_and(is_plausible)
    })
    .await;
    agent.signal(Signal::SIGTERM);
    assert!(agent.exit().await.success());
}

#[tokio::test]
async fn a_cgroup_is_measured_against_its_quota_and_may_come_and_go() {
    let cgroup = Site::new();
    let arguments = ["agent", "--listen", "127.0.0.1:0", "--cgroup"];
    let mut refused = Process::spawn(evenkeel().args(arguments).arg(cgroup.path("")));
    assert_eq!(refused.exit().await.code(), Some(1));
    assert_contains(&refused.output(), "is not a cgroup");

    // It uses a quarter of a CPU, of the half that it may.
    let start = Instant::now();
    let account =
        || cgroup.write("cpu.stat", format!("usage_usec {}\n", start.elapsed().as_micros() / 4));
    account().write("cpu.max", "50000 100000\n");
    let mut agent = Process::spawn(evenkeel().args(arguments).arg(cgroup.path("")));
    let url = format!("http://{}/load", logged_address(&mut agent, "agent").await);
    let load = async || {
        let text = CLIENT.get(&url).send().await.unwrap().text().await.unwrap();
        text.trim().strip_prefix("TEXT cpu_utilization=").map(|cpu| cpu.parse::<f64>().unwrap())
    };
    for _ in 0..2 {
        eventually("it reports half", async || {
            account();
            load().await.is_some_and(|cpu| (cpu - 0.5).abs() < 0.03)
        })
        .await;
        std::fs::remove_file(cgroup.path("cpu.stat")).unwrap();
        eventually("it reports nothing", async || load().await.is_none()).await;
    }
}
