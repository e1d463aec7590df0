use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use evenkeel_config::{
    AcmeConfig, ListFormat, ListenerConfig, PoolConfig, SourceConfig, parse_backend_file,
    read_document,
};

use crate::certificates::Storage;
use crate::config_source::ConfigSource;
use crate::state_file::StateFile;

const STORAGE_TIMEOUT: Duration = Duration::from_secs(2);

/// Validate a configuration file without binding, and summarise it
///
/// Certificates, keys and the admin token are read too. Trouble with a discovery file or the state
/// file is a warning, as is a setting that looks like a mistake: `run` starts in spite of those.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Validate a file
  evenkeel check -c evenkeel.yaml
  # Reload a running gateway only if its file is valid
  evenkeel check -c evenkeel.yaml && kill -HUP \"$PID\"")]
pub struct Check {
    #[command(flatten)]
    config: ConfigSource,
}

impl Check {
    pub fn execute(self) -> anyhow::Result<()> {
        let config = self.config.load()?;
        config.read_admin_token()?;
        config.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        for warning in config.certificate_warnings(chrono::Utc::now().timestamp()) {
            eprintln!("warning: {warning}");
        }
        let state_file = config.server.state_file.as_deref().map(StateFile::new).transpose()?;
        if let Some(fault) = state_file.and_then(|file| file.fault()) {
            eprintln!("warning: {fault:#}");
        }
        let sources = config.pools.values().flat_map(|pool| {
            pool.discovery
                .iter()
                .map(|own| (own, false))
                .chain(pool.overrides.iter().map(|own| (own, true)))
        });
        for (source, has_overrides) in sources {
            if let SourceConfig::File(file) = source
                && let Err(error) = read_document(&file.path).and_then(|bytes| {
                    parse_backend_file(
                        &file.path,
                        &bytes,
                        ListFormat { port: file.port, has_overrides },
                    )
                })
            {
                eprintln!("warning: {error}");
            }
        }

        let mut lines: Vec<_> = config.listeners.iter().flat_map(listener_lines).collect();
        lines.extend(
            config.routes.iter().map(|route| format!("route {route} -> {}", route.outcome())),
        );
        // Most of the file's order means nothing, so it does not show.
        lines.sort_unstable();
        lines.extend(
            config.pools.iter().map(|(name, pool)| format!("pool {name}: {}", summary(pool))),
        );
        if let Some(acme) = &config.acme {
            let names: Vec<_> = config.acme_names().iter().map(ToString::to_string).collect();
            let folder = storage_folder(acme);
            lines.push(format!("acme {}, kept in {}", names.join(" "), folder.display()));
        }
        lines.extend(config.admin.iter().map(|admin| format!("admin {}", admin.address)));
        lines.extend(config.metrics.address.iter().map(|address| format!("metrics {address}")));
        Ok(writeln!(std::io::stdout(), "configuration is valid\n{}", lines.join("\n"))?)
    }
}

/// The folder of ACME's files. Only the gateway's user may be able to look inside, and the storage may hang,
/// so the usual folder is the fallback.
fn storage_folder(acme: &AcmeConfig) -> PathBuf {
    let [of_host, _] = acme.storage_folders();
    let (sender, receiver) = std::sync::mpsc::channel();
    let acme = acme.clone();
    let _ = std::thread::Builder::new().spawn(move || sender.send(Storage::choose_folder(&acme)));
    receiver.recv_timeout(STORAGE_TIMEOUT).ok().and_then(Result::ok).unwrap_or(of_host)
}

/// The listener's own line, and one for each name that it passes through and for each certificate's `host`.
fn listener_lines(listener: &ListenerConfig) -> Vec<String> {
    let ends_tls = listener.tls.as_ref().is_some_and(|tls| tls.has_certificates());
    let mut line =
        format!("listener {}{}", listener.address, if ends_tls { " with TLS" } else { "" });
    if listener.strict_names().is_some() {
        line += " and strict SNI";
    }
    if let Some(tcp) = &listener.tcp {
        line += &format!(" for TCP -> {}", tcp.pool);
    }
    let names = listener.tls.iter().flat_map(|tls| tls.passthrough.entries());
    let passed_on =
        names.map(|(name, pool)| format!("listener {} passes {name} -> {pool}", listener.address));
    let certificates = listener.tls.iter().flat_map(|tls| &tls.certificates);
    let by_host = certificates.filter_map(|files| {
        let (host, file) = (files.host.as_ref()?, files.cert.display());
        Some(format!("listener {} serves {host} with {file}", listener.address))
    });
    passed_on.chain(by_host).chain([line]).collect()
}

fn summary(pool: &PoolConfig) -> String {
    let mut parts = vec![pool.algorithm.name().to_owned()];
    let params = || pool.backends.iter().map(|entry| entry.params);
    let weight: u64 = params().map(|params| u64::from(params.weight)).sum();
    match pool.backends.len() {
        0 if pool.has_no_sources() => parts.push("no backends".into()),
        0 => {}
        1 => parts.push(format!("1 backend of weight {weight}")),
        count => parts.push(format!("{count} backends of total weight {weight}")),
    }
    let backups = params().filter(|params| params.rank > 0).count();
    let down = params().filter(|params| params.down).count();
    for (count, what) in [(backups, "backup"), (down, "down")] {
        parts.extend((count > 0).then(|| format!("{count} {what}")));
    }
    parts.extend(pool.discovery.iter().map(|source| format!("{} discovery", source.kind())));
    parts.extend(
        pool.health_check.iter().map(|check| format!("checked every {:?}", check.interval)),
    );
    parts.extend(pool.proxy_protocol.map(|version| format!("PROXY protocol {version:?}")));
    parts.extend(pool.unavailable_status.map(|status| format!("{status} when unavailable")));
    parts.join(", ")
}
