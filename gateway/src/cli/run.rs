use crate::config_source::ConfigSource;
use crate::server::Server;
use crate::telemetry::init_log;

/// Serve, in the foreground
///
/// SIGHUP reloads the file. SIGTERM finishes the requests in flight and exits. SIGINT exits now.
/// SIGUSR1 reopens the access log.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Serve
  evenkeel run -c evenkeel.yaml
  # Replace the running process with this binary, refusing no connection
  evenkeel run -c evenkeel.yaml --upgrade
  # Log more
  EVENKEEL_LOG=evenkeel=debug evenkeel run -c evenkeel.yaml

The smallest file:
  listeners:
    - address: 127.0.0.1:8080
  routes:
    - pool: app
  pools:
    app:
      backends: [127.0.0.1:9001, 127.0.0.1:9002]")]
pub struct Run {
    #[command(flatten)]
    config: ConfigSource,
    /// Take the listeners over from the running gateway, which then drains and exits
    #[arg(long)]
    upgrade: bool,
}

impl Run {
    pub async fn execute(self) -> anyhow::Result<()> {
        let _flush = init_log("info");
        Server::start(self.config, self.upgrade).await?.run().await;
        Ok(())
    }
}
