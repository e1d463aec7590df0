use std::ops::Range;
use std::time::{Duration, Instant};

use reqwest::Method;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::slow_clients::transfer_slowly;
use crate::harness::*;

const CLIENTS: usize = 16;
const SLOW_CLIENTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(25);

#[derive(Debug)]
pub struct Sent {
    /// No other request has it.
    pub path: String,
    pub time: Range<Instant>,
    pub status: Result<u16, String>,
}

/// Keep-alive clients, of whose requests one in four is a POST; and slow clients, of which half upload.
pub struct Traffic {
    clients: JoinSet<Vec<Sent>>,
    stop: CancellationToken,
}

impl Traffic {
    pub fn start(gateway: &Gateway) -> Self {
        let (mut clients, stop) = (JoinSet::new(), CancellationToken::new());
        for number in 0..CLIENTS {
            let (address, stop) = (gateway.address, stop.clone());
            let client = client().pool_max_idle_per_host(1).build().unwrap();
            clients.spawn(async move {
                let mut sent = Vec::new();
                while !stop.is_cancelled() {
                    let (path, start) = (format!("/{number}/{}", sent.len()), Instant::now());
                    let (method, body) = if sent.len() % 4 == 0 {
                        (Method::POST, "order")
                    } else {
                        (Method::GET, "")
                    };
                    let request =
                        client.request(method, format!("http://{address}{path}")).body(body);
                    let exchange = async {
                        let response = request.send().await?;
                        let status = response.status().as_u16();
                        response.bytes().await.map(|_| status)
                    };
                    let status = exchange.await.map_err(|error| format!("{error:?}"));
                    sent.push(Sent { path, time: start..Instant::now(), status });
                    tokio::time::sleep(PAUSE).await;
                }
                sent
            });
        }
        for number in 0..SLOW_CLIENTS {
            let (address, stop) = (gateway.address, stop.clone());
            clients.spawn(async move {
                let mut sent = Vec::new();
                while !stop.is_cancelled() {
                    let (path, start) = (format!("/slow/{number}/{}", sent.len()), Instant::now());
                    let status = transfer_slowly(address, &path, number % 2 == 0).await;
                    let status = status.map_err(|error| error.to_string());
                    sent.push(Sent { path, time: start..Instant::now(), status });
                }
                sent
            });
        }
        Self { clients, stop }
    }

    pub async fn stop(self) -> Vec<Sent> {
        self.stop.cancel();
        self.clients.join_all().await.into_iter().flatten().collect()
    }
}
