use std::io::Write;
use std::time::Duration;

use anyhow::{Context, bail};
use evenkeel_config::HttpUrl;
use futures::future::join_all;
use serde_json::Value;

use super::admin_client::{AdminRequest, Gateways};
use super::table;
use crate::admin::views::PoolView;

/// Show a running gateway's pools
///
/// The worst pool comes first. Gives each backend's state, with the reason for it, and its weight and load. The gateway needs an
/// `admin` block in its configuration.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Every pool of the gateway on this machine
  evenkeel status
  # Follow one pool on two gateways
  evenkeel status app --watch --admin 10.0.0.1:9901 --admin 10.0.0.2:9901
  # The backends that are not up
  evenkeel status --json | jq '.[].backends[] | select(.state != \"up\")'")]
pub struct Status {
    /// Show this pool only
    pool: Option<String>,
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
        let pools = match &self.pool {
            Some(name) => {
                AdminRequest::get(&["pools", name]).send(gateway).await.map(|pool| vec![pool])
            }
            None => AdminRequest::get(&["pools"]).send::<Vec<Value>>(gateway).await,
        };
        let pools = Value::Array(pools.with_context(|| gateway.to_string())?);
        let mut out = Vec::new();
        if self.json {
            writeln!(out, "{pools}")?;
            return Ok(out);
        }
        if self.gateways.urls.len() > 1 {
            writeln!(out, "gateway {gateway}")?;
        }
        let mut pools: Vec<PoolView> = serde_json::from_value(pools)?;
        pools.sort_by_key(|pool| pool.health);
        for pool in pools {
            table::write_pool(&mut out, &pool)?;
        }
        Ok(out)
    }
}
