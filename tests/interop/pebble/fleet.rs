//! Three gateways with one storage, behind a round robin. Pebble validates each name three times at once, so
//! each gateway is asked.

use std::net::SocketAddr;

use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{NAME, Pebble};
use crate::harness::*;

const NAMES: [&str; 2] = [NAME, "www.test"];

/// The addresses of one gateway.
struct Member {
    plain: SocketAddr,
    secure: SocketAddr,
}

impl Member {
    /// The TLS listener is on the IP address that Pebble's client connects to.
    fn new(pebble: &Pebble) -> Self {
        let secure = SocketAddr::new(pebble.secure.ip(), unused_address().port());
        Self { plain: unused_address(), secure }
    }

    async fn start(&self, pebble: &Pebble) -> Gateway {
        let (Self { plain, secure }, names) = (self, NAMES.join(", "));
        let listeners =
            format!("{{address: {plain}}}, {{address: {secure}, tls: {{acme: [{names}]}}}}");
        let storage = format!("storage: {}, email", pebble.site.path("shared").display());
        Gateway::start(&pebble.config(&listeners).replace("email", &storage)).await
    }

    async fn until_certified(&self, client: &reqwest::Client) {
        for name in NAMES {
            let url = format!("https://{name}:{}/", self.secure.port());
            eventually("it is served", async || client.get(&url).send().await.is_ok()).await;
        }
    }
}

/// A balancer of TCP connections, at the one address of Pebble's that the challenge uses.
async fn round_robin(address: SocketAddr, backends: impl Iterator<Item = SocketAddr>) -> Gateway {
    let backends = json!(Vec::from_iter(backends));
    Gateway::start(&format!(
        "listeners: [{{address: {address}, tcp: {{pool: fleet}}}}]
pools: {{fleet: {{algorithm: round_robin, backends: {backends}}}}}"
    ))
    .await
}

/// Gives Pebble's log lines for accounts, orders and certificates.
fn counts(pebble: &Process) -> [usize; 3] {
    ["accounts in memory", "Added order", "Issued certificate"]
        .map(|line| pebble.output().matches(line).count())
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn any_gateway_answers_either_challenge_and_each_name_is_ordered_once() {
    for by_http in [false, true] {
        let pebble = Pebble::new(86_400).await;
        pebble.dns.point(NAMES[1], pebble.plain);
        let (process, client) = pebble.run().await;
        let members = [(); 3].map(|()| Member::new(&pebble));
        let _front = if by_http {
            // Without a listener on port 80, HTTP-01 is tried only after a failure.
            let directory = format!("https://{}/dir", pebble.address);
            let failed = json!({NAMES[0]: {"failures": 1}, NAMES[1]: {"failures": 1}});
            let folder = format!("shared/{}", pebble.address);
            std::fs::create_dir_all(pebble.site.path(&folder)).unwrap();
            let waits = json!({"directory": directory, "by_name": failed});
            pebble.site.write(&format!("{folder}/waits.json"), waits.to_string());
            round_robin(pebble.plain, members.iter().map(|own| own.plain)).await
        } else {
            round_robin(pebble.secure, members.iter().map(|own| own.secure)).await
        };
        let _fleet = join_all(members.iter().map(|own| own.start(&pebble))).await;
        join_all(members.iter().map(|own| own.until_certified(&client))).await;
        assert_eq!(counts(&process), [1, 2, 2], "by HTTP: {by_http}");
        assert_eq!(process.output().contains("validate w/ HTTP"), by_http);
    }
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn the_order_of_a_gateway_that_is_killed_or_frozen_is_finished_by_another() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let pebble = Pebble::new(86_400).await;
        pebble.dns.point(NAMES[1], pebble.plain);
        let (process, client) = pebble.run().await;
        let [first, others @ ..] = [(); 3].map(|()| Member::new(&pebble));
        let _front = round_robin(pebble.secure, others.iter().map(|own| own.secure)).await;
        let victim = first.start(&pebble).await;
        let file = |name| pebble.site.path(&format!("shared/{}/{name}", pebble.address));
        eventually("an order is under way", async || file("shop.test.order").exists()).await;
        victim.process.signal(signal);
        assert_eq!(counts(&process)[2], 0);

        let _fleet = join_all(others.iter().map(|own| own.start(&pebble))).await;
        join_all(others.iter().map(|own| own.until_certified(&client))).await;
        if signal == Signal::SIGSTOP {
            victim.process.signal(Signal::SIGCONT);
            first.until_certified(&client).await;
            victim.until_logged("the lease in `acme.storage`").await;
        }
        assert_eq!(counts(&process), [1, 2, 2], "{signal}");
    }
}
