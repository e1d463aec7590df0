//! What thousands of pools cost the gateway while no request comes.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::load::{agent, get};
use crate::peers::proxy::{Proxy, run_evenkeel};
use crate::process::{Running, free_address, on_cores};

pub const TLS_POOLS: u32 = 1_000;
/// About as many as a system's bundle has.
pub const AUTHORITIES: u32 = 150;
pub const DISCOVERY_FILES: u32 = 5_000;
/// Time for the work of a start or a reload to end.
const SETTLING: Duration = Duration::from_secs(2);
const WATCHED: Duration = Duration::from_secs(10);

/// The whole gateway's memory after two reloads, with pools that all name one CA file.
pub fn mib_with_one_ca_file(ours: &Proxy) -> anyhow::Result<f64> {
    let place = Place::new()?;
    let bundle = (0..AUTHORITIES).map(authority).collect::<anyhow::Result<String>>()?;
    fs::write(place.directory.path().join("ca.pem"), bundle)?;
    let backend = place.backend.local_addr()?;
    // Each version differs, so that a reload has something to do.
    let configure = |version: u32| {
        place.configure(TLS_POOLS, |number| {
            let backends = format!("backends: [{{address: {backend}, weight: {version}}}]");
            format!("{backends}, tls: {{sni: app{number}.internal, ca: ca.pem}}")
        })
    };
    configure(1)?;
    let gateway = place.start(ours)?;
    for version in [2, 3] {
        configure(version)?;
        agent().post(format!("http://{}/api/v1/reload", place.admin)).send_empty()?;
    }
    sleep(SETTLING);
    Ok(gateway.memory_kib()? / 1024.0)
}

/// The gateway's use of one core, with pools that each follow a file which does not change.
pub fn percent_with_discovery_files(ours: &Proxy) -> anyhow::Result<f64> {
    let place = Place::new()?;
    let listing = format!("- {}\n", place.backend.local_addr()?);
    fs::create_dir(place.directory.path().join("pools"))?;
    for number in 0..DISCOVERY_FILES {
        fs::write(place.directory.path().join(format!("pools/{number}.yaml")), &listing)?;
    }
    place.configure(DISCOVERY_FILES, |number| {
        format!("discovery: [{{type: file, path: pools/{number}.yaml}}]")
    })?;
    let mut gateway = place.start(ours)?;
    sleep(SETTLING);
    let (start, before) = (Instant::now(), gateway.cpu()?);
    sleep(WATCHED);
    let used = gateway.cpu()? - before;
    ensure!(!gateway.has_exited(), "the gateway exited");
    Ok(100.0 * used.div_duration_f64(start.elapsed()))
}

fn authority(number: u32) -> anyhow::Result<String> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let name = &mut params.distinguished_name;
    name.push(DnType::OrganizationName, format!("Example Trust Services {number}"));
    name.push(DnType::CommonName, format!("Example Root Certification Authority {number}"));
    Ok(params.self_signed(&KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384)?)?.pem())
}

/// A gateway's directory and addresses.
struct Place {
    directory: TempDir,
    listen: SocketAddr,
    admin: SocketAddr,
    /// Every pool names it, and nothing connects to it.
    backend: TcpListener,
}

impl Place {
    fn new() -> anyhow::Result<Self> {
        let backend = TcpListener::bind("127.0.0.1:0")?;
        let (listen, admin) = (free_address()?, free_address()?);
        Ok(Self { directory: TempDir::new()?, listen, admin, backend })
    }

    /// Each pool has a route, and the keys that `keys` gives for its number.
    fn configure(&self, pools: u32, keys: impl Fn(u32) -> String) -> std::io::Result<()> {
        let Self { listen, admin, .. } = self;
        let mut lines = vec![
            format!("server: {{threads: 1}}\nadmin: {{address: {admin}}}"),
            format!("listeners: [{{address: {listen}}}]\nroutes:"),
        ];
        lines.extend((0..pools).map(|n| format!("- {{path: /app{n}, pool: app{n}}}")));
        lines.push("pools:".into());
        lines.extend((0..pools).map(|n| format!("  app{n}: {{{}}}", keys(n))));
        fs::write(self.directory.path().join("evenkeel.yaml"), lines.join("\n"))
    }

    fn start(&self, ours: &Proxy) -> anyhow::Result<Running> {
        let mut gateway = run_evenkeel(on_cores("0", &ours.program), self.directory.path())?;
        gateway.wait_until_ready(|| get(&format!("http://{}/readyz", self.admin)).is_ok())?;
        Ok(gateway)
    }
}
