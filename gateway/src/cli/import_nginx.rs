//! `evenkeel import-nginx`.

/// Prints the YAML equivalent of an nginx or Tengine configuration
#[derive(clap::Args)]
pub struct ImportNginx {}

impl ImportNginx {
    pub fn execute(self) -> anyhow::Result<()> {
        anyhow::bail!("not available")
    }
}
