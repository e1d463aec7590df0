use std::io::Write;
use std::time::Duration;

use anyhow::{Context, ensure};
use evenkeel_config::{Address, HttpUrl, Token, parse_duration};
use futures::future::join_all;
use http::{Method, StatusCode};
use serde_json::json;

use super::admin_client::{AdminRequest, is_refused_with};
use super::authorized::AuthorizedGateways;
use super::table;
use crate::admin::views::{BackendView, ChangeView, PoolView, absent_override_warning};

/// Override a backend on running gateways
///
/// An override outlives discovery and reloads, and restarts too with `server.state_file`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Take a backend out for a deployment, and bring it back
  evenkeel backend drain app 10.0.0.7:8080 --wait
  evenkeel backend undrain app 10.0.0.7:8080
  # Without a pool's name, in every pool that has the address
  evenkeel backend drain 10.0.0.7:8080
  # Name each gateway, or give their pools one source of `overrides`
  evenkeel backend weight app 10.0.0.7:8080 5 --admin 10.0.0.1:9901,10.0.0.2:9901")]
pub struct Backend {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    gateways: AuthorizedGateways,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Send a backend no new requests
    #[command(
        after_help = "Example:\n  evenkeel backend drain app 10.0.0.7:8080 --wait --timeout 2m"
    )]
    Drain {
        #[command(flatten)]
        which: InAnyPool,
        /// Return only when nothing is in flight
        #[arg(long)]
        wait: bool,
        /// Fail if requests are still in flight after this long, as in 30s; the drain stays
        #[arg(long, value_name = "TIME", requires = "wait", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
    /// End a drain; the pool's `slow_start` applies
    #[command(after_help = "Example:\n  evenkeel backend undrain app 10.0.0.7:8080")]
    Undrain(InAnyPool),
    /// Replace a backend's weight
    #[command(after_help = "Example:\n  evenkeel backend weight app 10.0.0.7:8080 5")]
    Weight {
        #[command(flatten)]
        which: BackendArgs,
        /// 0 to 65535
        weight: u16,
    },
    /// Drop the override: back to configuration and discovery
    #[command(after_help = "Example:\n  evenkeel backend reset app 10.0.0.7:8080")]
    Reset(InAnyPool),
}

#[derive(clap::Args)]
struct BackendArgs {
    /// The pool's name
    pool: String,
    /// IP:PORT or unix:PATH, as `evenkeel status` shows it
    address: Address,
}

#[derive(clap::Args)]
struct InAnyPool {
    /// A pool's name, and then IP:PORT or unix:PATH. Without the name, every pool that has the address
    #[arg(value_name = "[POOL] ADDRESS", num_args = 1..=2, required = true)]
    words: Vec<String>,
}

impl Action {
    fn target(&self) -> anyhow::Result<(Option<&String>, Address)> {
        match self {
            Self::Weight { which, .. } => Ok((Some(&which.pool), which.address)),
            Self::Drain { which, .. } | Self::Undrain(which) | Self::Reset(which) => {
                let (address, pool) = which.words.split_last().context("name a backend")?;
                let parsed = address
                    .parse()
                    .ok()
                    .with_context(|| format!("`{address}` is not IP:PORT or unix:PATH"));
                Ok((pool.first(), parsed?))
            }
        }
    }
}

impl Backend {
    pub async fn execute(self) -> anyhow::Result<()> {
        let target = self.action.target()?;
        let apply = async |gateway: &HttpUrl, token: Option<&Token>| {
            self.apply_in_pools(gateway, target, token).await
        };
        let print = |gateway: &HttpUrl, lines: Vec<String>| {
            Ok(lines
                .iter()
                .try_for_each(|line| writeln!(std::io::stdout(), "{gateway}: {line}"))?)
        };
        self.gateways.run_on_each(apply, print).await
    }

    async fn apply_in_pools(
        &self,
        gateway: &HttpUrl,
        (pool, address): (Option<&String>, Address),
        token: Option<&Token>,
    ) -> anyhow::Result<Vec<String>> {
        let mut pools = Vec::from_iter(pool.cloned());
        if pools.is_empty() {
            let all: Vec<PoolView> = AdminRequest::get(&["pools"]).send(gateway).await?;
            let has_it = |pool: &PoolView| {
                pool.backends.iter().any(|backend| backend.address == address)
                    || pool.warnings.contains(&absent_override_warning(address))
            };
            pools.extend(all.into_iter().filter(has_it).map(|pool| pool.name));
            ensure!(!pools.is_empty(), "no pool has a backend {address}");
        }
        join_all(pools.iter().map(|pool| self.apply(gateway, pool, address, token)))
            .await
            .into_iter()
            .collect()
    }

    async fn apply(
        &self,
        gateway: &HttpUrl,
        pool: &str,
        address: Address,
        token: Option<&Token>,
    ) -> anyhow::Result<String> {
        let patch = match &self.action {
            Action::Drain { .. } => Some(json!({"drain": true})),
            Action::Undrain(_) => Some(json!({"drain": false})),
            Action::Weight { weight, .. } => Some(json!({"weight": weight})),
            Action::Reset(_) => None,
        };
        let address = address.to_string();
        let override_path = ["pools", pool, "backends", &address, "override"];
        let backend_path = &override_path[..4];
        let call = match &patch {
            Some(body) => {
                AdminRequest { method: Method::PATCH, path: backend_path, body: Some(body), token }
            }
            None => {
                AdminRequest { method: Method::DELETE, path: &override_path, body: None, token }
            }
        };
        let ChangeView { mut backend, warning } = call.send(gateway).await?;
        if let Some(warning) = warning {
            eprintln!("warning: {gateway}: {warning}");
        }
        if let Action::Drain { wait: true, timeout, .. } = self.action {
            let idle = until_idle(gateway, backend_path);
            backend = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), idle)
                .await
                .ok()
                .context("drained, but requests are still in flight")??;
        }
        Ok(match backend {
            Some(backend) => {
                let (BackendView { state, reason, in_flight, .. }, weight) =
                    (&backend, table::weight(&backend));
                format!(
                    "{pool} {address}: {state} ({reason}), weight {weight}, {in_flight} in flight"
                )
            }
            None => format!("{pool} {address}: not listed at present"),
        })
    }
}

/// `None` if the backend has left the pool, which it does only once nothing is in flight.
async fn until_idle(gateway: &HttpUrl, path: &[&str]) -> anyhow::Result<Option<BackendView>> {
    loop {
        match AdminRequest::get(path).send::<BackendView>(gateway).await {
            Ok(backend) if backend.in_flight == 0 => return Ok(Some(backend)),
            Ok(backend) => {
                ensure!(backend.state != "up", "somebody ended the drain");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Err(error) if is_refused_with(&error, StatusCode::NOT_FOUND) => {
                let pool =
                    AdminRequest::get(&path[..2]).send::<serde::de::IgnoredAny>(gateway).await;
                return pool.map(|_| None).context("cannot tell whether requests are in flight");
            }
            Err(error) => return Err(error),
        }
    }
}
