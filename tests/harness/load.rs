use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{Gateway, client, eventually};

const CLIENTS: usize = 4;
const MAX_REQUESTS_A_CLIENT: usize = 200_000;

/// Steady GETs on kept-alive connections.
pub struct Load {
    /// Each response's body, or what went wrong.
    results: Arc<Mutex<Vec<Result<String, String>>>>,
    _clients: JoinSet<()>,
}

impl Load {
    pub fn start(gateway: &Gateway) -> Self {
        let results = Arc::<Mutex<Vec<_>>>::default();
        let mut clients = JoinSet::new();
        for _ in 0..CLIENTS {
            let client = client().pool_max_idle_per_host(1).build().unwrap();
            let (url, results) = (format!("http://{}/", gateway.address), results.clone());
            clients.spawn(async move {
                for _ in 0..MAX_REQUESTS_A_CLIENT {
                    let get =
                        async { client.get(&url).send().await?.error_for_status()?.text().await };
                    let result = get.await.map_err(|error| format!("{error:?}"));
                    results.lock().push(result);
                }
            });
        }
        Self { results, _clients: clients }
    }

    /// Lets `count` more requests pass.
    pub async fn pass(&self, count: usize) {
        let awaited = self.results.lock().len() + count;
        eventually("requests pass", async || self.results.lock().len() >= awaited).await;
    }

    /// Fails if any request did. Returns the bodies, joined.
    pub async fn finish(self) -> String {
        self.pass(20).await;
        self.results.lock().iter().map(|result| result.as_deref().unwrap()).collect()
    }
}
