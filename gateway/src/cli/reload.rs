/// Have a running gateway reload its file, and wait for the result
///
/// Unlike SIGHUP, it fails with the reason if the reload is refused. Run it as the gateway's user or as
/// root. It needs no admin listener.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Reload the packaged service
  evenkeel reload --pid \"$(systemctl show -P MainPID evenkeel)\"")]
pub struct Reload {
    /// The gateway's process ID
    #[arg(long)]
    pid: u32,
}

impl Reload {
    pub async fn execute(self) -> anyhow::Result<()> {
        crate::server::request_reload(self.pid).await
    }
}
