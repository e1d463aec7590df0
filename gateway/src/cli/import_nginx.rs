use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use evenkeel_nginx::Import;

/// Print the YAML equivalent of an nginx or Tengine configuration
///
/// The report on stderr says first whether routing or access differs from nginx's. It then lists whatever
/// cannot be carried over, with its file and line. If access differs, the YAML is still printed, but the
/// exit status is 1.
#[derive(clap::Args)]
pub struct ImportNginx {
    /// nginx.conf, one site's file, or the output of `nginx -T`
    file: PathBuf,
    /// Where nginx.conf is, for relative paths [default: FILE's directory, or the one above conf.d
    /// or sites-*]
    #[arg(long, value_name = "DIR")]
    conf_dir: Option<PathBuf>,
    /// Exit with 1 if routing differs too, or a directive is unknown
    #[arg(long)]
    strict: bool,
}

impl ImportNginx {
    pub fn execute(self) -> Result<()> {
        let Import { yaml, report } = evenkeel_nginx::import(&self.file, self.conf_dir.as_deref())?;
        // Neither a reader that has left nor a full disk may hide a lost access rule.
        let printed = std::io::stdout().write_all(yaml.as_deref().unwrap_or_default().as_bytes());
        let listed = std::io::stderr().write_all(report.text.as_bytes());
        if yaml.is_none() {
            let file = self.file.display();
            bail!("{file}: nothing to import: it has no `server` that listens on TCP");
        }
        let lost = report.lost_access_rules;
        ensure!(lost == 0, "access rules lost: {lost}; settle each `access` line before serving");
        ensure!(
            !(self.strict && report.differs),
            "routing may differ from nginx's; the report says where"
        );
        Ok(printed.and(listed)?)
    }
}
