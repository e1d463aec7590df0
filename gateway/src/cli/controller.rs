use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use evenkeel_config::{BaseConfig, Environment, ips_overlap};
use evenkeel_kubernetes::{Deployment, Key, Metrics};
use evenkeel_watch::FailingWatches;
use futures::FutureExt;
use tokio::sync::{oneshot, watch};

use crate::discovery::SharedSlices;
use crate::server::{Server, Supply};
use crate::telemetry::init_log;

/// Serve a Gateway of the Kubernetes Gateway API
///
/// Listeners, routes, backends and certificates come from the API server, which is found through
/// $KUBECONFIG, ~/.kube/config or the pod's service account. Every replica serves, and one of them
/// writes the objects' status. SIGTERM finishes the requests in flight and exits.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # In a pod, behind the Service `edge` of its own namespace
  evenkeel controller --gateway infra/edge --service edge -c /etc/evenkeel/evenkeel.yaml
  # On a machine that can reach the pods
  evenkeel controller --gateway infra/edge --address 192.0.2.10")]
pub struct Controller {
    /// The Gateway to serve
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = gateway_key)]
    gateway: Key,
    /// A file with `server`, `admin`, `metrics`, `access_log`, `tracing` and `error_pages`
    #[arg(short = 'c', long = "config", value_name = "FILE")]
    path: Option<PathBuf>,
    /// Expand ${NAME} and ${NAME:-default} in the file's values
    #[arg(long)]
    expand_env: bool,
    /// The Service in front of the replicas, in their namespace; the Gateway's status gets its addresses
    #[arg(long, value_name = "NAME", conflicts_with = "address")]
    service: Option<String>,
    /// An address for the Gateway's status; may be repeated
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    /// The local address on which the Gateway's ports are opened; may be repeated
    #[arg(long, value_name = "IP", default_values_t = [IpAddr::from(Ipv4Addr::UNSPECIFIED)])]
    bind: Vec<IpAddr>,
    /// Expect a PROXY header on each connection, from the file's `server.trusted_proxies`
    #[arg(long)]
    proxy_protocol: bool,
}

fn gateway_key(text: &str) -> Result<Key, &'static str> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    };
    match text.split_once('/') {
        Some((namespace, name)) if is_name(namespace) && is_name(name) => {
            Ok(Key::new(namespace, name))
        }
        _ => Err("expected NAMESPACE/NAME in lower case, as in infra/edge"),
    }
}

impl Controller {
    pub async fn execute(self) -> anyhow::Result<()> {
        let _flush = init_log("info");
        let environment: Environment = |name| std::env::var(name);
        let base = BaseConfig::load(self.path.as_deref(), self.expand_env.then_some(environment))?;
        let empty = base.assemble(Vec::new(), Vec::new(), Default::default())?;
        ensure!(
            !self.proxy_protocol || !empty.server.trusted_proxies.is_empty(),
            "--proxy-protocol needs `server.trusted_proxies` in the file, to say who may send the header"
        );
        for (index, one) in self.bind.iter().enumerate() {
            ensure!(
                !self.bind[..index].iter().any(|other| ips_overlap(*one, *other)),
                "--bind {one} overlaps an earlier one"
            );
        }
        let client = evenkeel_watch::connect(None).await?;
        let deployment = Deployment {
            gateway: self.gateway,
            base,
            bind: self.bind,
            proxy_protocol: self.proxy_protocol,
            addresses: self.address.iter().map(IpAddr::to_string).collect(),
            service: self.service.map(|name| Key::new(client.default_namespace(), &name)),
        };

        let (config_sender, configs) = watch::channel(Arc::new(empty));
        let (unbound_sender, unbound) = watch::channel(Default::default());
        let failing = FailingWatches::default();
        let slices = SharedSlices::start(client.clone(), failing.clone());
        let server =
            Server::start_supplied(Supply { configs, slices, unbound: unbound_sender }).await?;
        let metrics = Metrics::register(&server.admin.shared.metrics.registry)?;
        let controller = evenkeel_kubernetes::Controller {
            client,
            deployment,
            configs: config_sender,
            unbound,
            failing,
            metrics,
        };
        let (stop, stopped) = oneshot::channel::<()>();
        let mut controller = tokio::spawn(controller.run(stopped.map(drop)));
        tokio::select! {
            () = server.run() => drop(stop),
            // A replica that no longer follows the API must be replaced, not serve old routes for ever.
            ended = &mut controller => return Ok(ended?),
        }
        Ok(controller.await?)
    }
}
