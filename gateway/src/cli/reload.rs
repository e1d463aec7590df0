use std::io::Write;

use evenkeel_config::HttpUrl;
use http::Method;
use serde::Deserialize;

use super::authorized::AuthorizedGateways;

/// Have running gateways reload their files, and wait for the results
///
/// Unlike SIGHUP, it fails with the reason if a reload is refused. Each gateway reads the file on its own
/// machine, and keeps its old configuration if it refuses the new one.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Reload the packaged service
  evenkeel reload --pid \"$(systemctl show -P MainPID evenkeel)\"
  # Reload two gateways, and see that they agree on the hash
  evenkeel reload --admin 10.0.0.1:9901 --admin 10.0.0.2:9901")]
pub struct Reload {
    /// Reload this process, and no gateway that --admin names. It needs no admin listener, but run it as the
    /// gateway's user or as root
    #[arg(long)]
    pid: Option<u32>,
    #[command(flatten)]
    gateways: AuthorizedGateways,
}

#[derive(Deserialize)]
struct Reloaded {
    /// A gateway of an earlier release sends none.
    hash: Option<String>,
}

impl Reload {
    pub async fn execute(self) -> anyhow::Result<()> {
        if let Some(pid) = self.pid {
            return crate::server::request_reload(pid).await;
        }
        let print = |gateway: &HttpUrl, Reloaded { hash }| {
            let hash = hash.map(|hash| format!(", with the hash {hash}")).unwrap_or_default();
            Ok(writeln!(std::io::stdout(), "{gateway}: reloaded{hash}")?)
        };
        self.gateways.ask_each(Method::POST, &["reload"], None, print).await
    }
}
