use std::io::Write;
use std::time::Duration;

use anyhow::{Context, bail};
use evenkeel_config::HttpUrl;
use futures::future::join_all;
use serde_json::Value;

use super::admin_client::{AdminRequest, Gateways};
use super::{overview, table};
use crate::admin::gateway_views::GatewayView;
use crate::admin::route_search::RouteSearch;
use crate::admin::route_views::RouteView;
use crate::admin::views::PoolView;

/// Show a running gateway's pools, routes, refusals, listeners and certificates
///
/// Rollbacks and warnings come first. Then come the pools, worst first, with each backend's state, the reason for it, and its
/// weight and load. The worst 20 routes follow, with their rate, errors and p99. The gateway needs an `admin` block in its
/// configuration.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # The gateway on this machine
  evenkeel status
  # Follow a release, with the pools of its split one above the other
  evenkeel status --routes shop --watch
  # Follow one pool on two gateways
  evenkeel status app --watch --admin 10.0.0.1:9901 --admin 10.0.0.2:9901
  # The backends that are not up
  evenkeel status --json | jq '.[].backends[] | select(.state != \"up\")'")]
pub struct Status {
    /// Show this pool only
    pool: Option<String>,
    /// Show routes only: those with all these words in their name, what they match or where they lead
    #[arg(long, value_name = "WORDS", num_args = 0.., conflicts_with_all = ["pool", "json"])]
    routes: Option<Vec<String>>,
    #[command(flatten)]
    gateways: Gateways,
    /// Print the admin API's list of pools, one line a gateway
    #[arg(long)]
    json: bool,
    /// Refresh every second, until interrupted
    #[arg(long)]
    watch: bool,
}

impl Status {
    pub async fn execute(self) -> anyhow::Result<()> {
        let gateways = self.gateways.connect()?;
        loop {
            let reports = join_all(gateways.iter().map(|url| self.report(url))).await;
            let mut out = std::io::stdout();
            if self.watch && !self.json {
                write!(out, "{}", table::fresh_screen())?;
            }
            let mut failures = Vec::new();
            for report in reports {
                match report {
                    Ok(text) => out.write_all(&text)?,
                    Err(error) => failures.push(format!("{error:#}")),
                }
            }
            out.flush()?;
            match (self.watch, failures.is_empty()) {
                (false, true) => return Ok(()),
                (false, false) => bail!("{}", failures.join("\n")),
                (true, _) => failures.iter().for_each(|failure| eprintln!("{failure}")),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn report(&self, gateway: &HttpUrl) -> anyhow::Result<Vec<u8>> {
        let mut out = Vec::new();
        if self.gateways.urls.len() > 1 && !self.json {
            writeln!(out, "gateway {gateway}")?;
        }
        self.write(&mut out, gateway).await.with_context(|| gateway.to_string())?;
        Ok(out)
    }

    async fn write(&self, out: &mut Vec<u8>, gateway: &HttpUrl) -> anyhow::Result<()> {
        if self.json {
            return Ok(writeln!(out, "{}", self.fetch_pools(gateway).await?)?);
        }
        if self.pool.is_some() {
            return write_pools(out, self.fetch_pools(gateway).await?);
        }
        let whole: GatewayView = AdminRequest::get(&["gateway"]).send(gateway).await?;
        let routes: Vec<RouteView> = AdminRequest::get(&["routes"]).send(gateway).await?;
        overview::write_warnings(out, &whole, &routes)?;
        if let Some(words) = &self.routes {
            return Ok(overview::write_routes(out, &routes, &RouteSearch::new(&words.join(" ")))?);
        }
        write_pools(out, self.fetch_pools(gateway).await?)?;
        overview::write_routes(out, &routes, &RouteSearch::new(""))?;
        overview::write_refusals(out, &whole.refusals)?;
        overview::write_listeners(out, &whole.listeners)?;
        Ok(overview::write_certificates(out, &whole.certificates)?)
    }

    /// The list of all pools, or of the one that was named.
    async fn fetch_pools(&self, gateway: &HttpUrl) -> anyhow::Result<Value> {
        let pools = match &self.pool {
            Some(name) => {
                AdminRequest::get(&["pools", name]).send(gateway).await.map(|pool| vec![pool])
            }
            None => AdminRequest::get(&["pools"]).send::<Vec<Value>>(gateway).await,
        };
        Ok(Value::Array(pools?))
    }
}

fn write_pools(out: &mut Vec<u8>, pools: Value) -> anyhow::Result<()> {
    let mut pools: Vec<PoolView> = serde_json::from_value(pools)?;
    pools.sort_by_key(|pool| pool.health);
    Ok(pools.iter().try_for_each(|pool| table::write_pool(out, pool))?)
}
