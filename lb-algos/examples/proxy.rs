//! A complete proxy on the stock `pingora` crate, with the algorithm chosen in YAML:
//!
//! ```sh
//! cargo run -p lb-algos --example proxy -- lb-algos/examples/proxy.yaml
//! ```

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lb_algos::pingora::{Offers, RalbFeedback};
use lb_algos::{Ralb, Swrr, Vnswrr};
use pingora::http::ResponseHeader;
use pingora::lb::discovery::ServiceDiscovery;
use pingora::lb::selection::BackendSelection;
use pingora::lb::{Backend, Backends};
use pingora::prelude::*;
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;
use pingora::services::background::BackgroundService;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    listen: String,
    algorithm: Algorithm,
    backends: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Algorithm {
    Swrr,
    Vnswrr,
    Ralb,
}

fn read_config(path: &Path) -> Result<Config> {
    let text = std::fs::read(path).or_err(ReadError, "cannot read the configuration")?;
    serde_yaml::from_slice(&text).or_err(ReadError, "the configuration is invalid")
}

/// Reads the backends from the file. After an error, Pingora keeps the last good set.
struct FileDiscovery(PathBuf);

#[async_trait]
impl ServiceDiscovery for FileDiscovery {
    async fn discover(&self) -> Result<(BTreeSet<Backend>, HashMap<u64, bool>)> {
        let backends = read_config(&self.0).and_then(|config| {
            config
                .backends
                .iter()
                .map(|(at, &weight)| Backend::new_with_weight(at, weight))
                .collect()
        });
        Ok((backends.inspect_err(|error| eprintln!("{error}"))?, HashMap::new()))
    }
}

struct Proxy<S: BackendSelection> {
    balancer: Arc<LoadBalancer<S>>,
    /// Under another algorithm it has no backends, and drops what it is told.
    feedback: RalbFeedback,
}

#[async_trait]
impl<S: BackendSelection<Iter = Offers> + Send + Sync + 'static> ProxyHttp for Proxy<S> {
    type CTX = Option<Backend>;

    fn new_ctx(&self) -> Self::CTX {
        None
    }

    async fn upstream_peer(
        &self,
        _: &mut Session,
        chosen: &mut Self::CTX,
    ) -> Result<Box<HttpPeer>> {
        // Each backend is offered once, so this finds a healthy one if there is any.
        let backend = self.balancer.select(b"", usize::MAX);
        let backend = backend.or_err(HTTPStatus(503), "no backend is healthy")?;
        Ok(Box::new(HttpPeer::new(chosen.insert(backend).clone(), false, String::new())))
    }

    async fn response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        chosen: &mut Self::CTX,
    ) -> Result<()> {
        let report = response.remove_header("x-cpu-percent");
        let percent = report.and_then(|value| value.to_str().ok()?.parse::<f64>().ok());
        if let (Some(backend), Some(percent)) = (chosen, percent) {
            self.feedback.report_cpu(backend, percent / 100.0);
        }
        Ok(())
    }
}

/// Turns the CPU reports into weights.
#[async_trait]
impl<S: BackendSelection<Iter = Offers> + Send + Sync + 'static> BackgroundService for Proxy<S> {
    async fn start(&self, mut shutdown: ShutdownWatch) {
        while timeout(Duration::from_secs(3), shutdown.changed()).await.is_err() {
            self.feedback.update(|backend| self.balancer.backends().ready(backend));
        }
    }
}

fn serve<S>(mut balancer: LoadBalancer<S>, feedback: RalbFeedback, listen: &str) -> Result<()>
where
    S: BackendSelection<Iter = Offers> + Send + Sync + 'static,
{
    balancer.set_health_check(TcpHealthCheck::new());
    balancer.health_check_frequency = Some(Duration::from_secs(1));
    balancer.update_frequency = Some(Duration::from_secs(1));
    let updates = background_service("discovery and health", balancer);
    let proxy = || Proxy { balancer: updates.task(), feedback: feedback.clone() };

    // By default Pingora waits five minutes after SIGTERM, even when idle.
    let settings = ServerConf { grace_period_seconds: Some(1), ..ServerConf::default() };
    let mut server = Server::new_with_opt_and_conf(None, settings);
    server.bootstrap();
    let mut service = http_proxy_service(&server.configuration, proxy());
    service.add_tcp(listen);
    server.add_service(service);
    server.add_service(background_service("RALB", proxy()));
    server.add_service(updates);
    server.run_forever()
}

/// Serves until the process is told to stop.
pub fn run(path: PathBuf) -> Result<()> {
    let Config { listen, algorithm, .. } = read_config(&path)?;
    let backends = Backends::new(Box::new(FileDiscovery(path)));
    let feedback = RalbFeedback::default();
    match algorithm {
        Algorithm::Swrr => serve(LoadBalancer::<Swrr>::from_backends(backends), feedback, &listen),
        Algorithm::Vnswrr => {
            serve(LoadBalancer::<Vnswrr>::from_backends(backends), feedback, &listen)
        }
        Algorithm::Ralb => {
            let config = Some(feedback.clone());
            serve(
                LoadBalancer::<Ralb>::from_backends_with_config(backends, config),
                feedback,
                &listen,
            )
        }
    }
}

fn main() -> Result<()> {
    run(std::env::args_os().nth(1).or_err(ReadError, "usage: proxy FILE")?.into())
}
