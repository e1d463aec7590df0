//! The proxies, and the settings that each runs with.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use lb_algos::{Admission, Pick, Selector, Swrr};

use super::case::{Case, Kind, PROBE_SECONDS};
use crate::origin::start_nginx;
use crate::process::{Running, raise_descriptor_limit};

pub const ALGORITHMS: [&str; 3] = ["vnswrr", "swrr", "ralb"];
/// The one that the targets are about.
pub const OURS: &str = "Evenkeel vnswrr";
pub const NGINX: &str = "nginx";
/// It gives up smooth turns, and so need not look at every backend for a pick.
pub const NGINX_RANDOM: &str = "nginx random";
pub const HAPROXY: &str = "HAProxy";
pub const BARE: &str = "Bare Pingora";

/// HAProxy's `roundrobin` takes no more.
const MAX_ROUNDROBIN_SERVERS: u32 = 4_095;

pub struct Contender {
    pub name: String,
    pub program: PathBuf,
    pub family: Family,
    /// From another build, which runs only where there is a target.
    pub is_guest: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Evenkeel { algorithm: &'static str },
    Nginx { balancing: &'static str },
    Haproxy,
    Bare,
}

/// One proxy's place in one case.
pub struct Setting<'a> {
    pub case: Case,
    /// With TLS it holds site.pem and site.key, and both.pem with the two together.
    pub directory: &'a Path,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub backends: Vec<(SocketAddr, u32)>,
}

impl Contender {
    pub fn all(
        build: &Path,
        beside: &[PathBuf],
        tengine: Option<&Path>,
    ) -> anyhow::Result<Vec<Self>> {
        let new = |name: &str, program: PathBuf, family| Self {
            name: name.into(),
            program,
            family,
            is_guest: false,
        };
        let mut all = Vec::from(ALGORITHMS.map(|algorithm| {
            let name = format!("Evenkeel {algorithm}");
            new(&name, build.join("evenkeel"), Family::Evenkeel { algorithm })
        }));
        all.push(new(NGINX, "nginx".into(), Family::Nginx { balancing: "" }));
        all.push(new(NGINX_RANDOM, "nginx".into(), Family::Nginx { balancing: "random;" }));
        all.push(new(HAPROXY, "haproxy".into(), Family::Haproxy));
        all.push(new(BARE, build.join("bare"), Family::Bare));
        if let Some(path) = tengine {
            let path = path.canonicalize().with_context(|| format!("no {}", path.display()))?;
            all.push(new("Tengine vnswrr", path, Family::Nginx { balancing: "vnswrr;" }));
        }
        for directory in beside {
            let label = directory.file_name().unwrap_or_default().display();
            let ours = Family::Evenkeel { algorithm: ALGORITHMS[0] };
            let before = all.len();
            for (name, file, family) in [(OURS, "evenkeel", ours), (BARE, "bare", Family::Bare)] {
                if let Ok(program) = directory.join(file).canonicalize() {
                    all.push(Self {
                        is_guest: true,
                        ..new(&format!("{name} ({label})"), program, family)
                    });
                }
            }
            ensure!(all.len() > before, "{} has no evenkeel or bare", directory.display());
        }
        Ok(all)
    }

    /// `command` runs [`Self::program`], and has no arguments yet.
    pub fn start(&self, mut command: Command, setting: &Setting<'_>) -> anyhow::Result<Running> {
        let Setting { case, directory, listen, .. } = setting;
        command.current_dir(directory);
        match self.family {
            Family::Evenkeel { algorithm } => {
                fs::write(directory.join("evenkeel.yaml"), setting.evenkeel(algorithm))?;
                command.args(["run", "-c", "evenkeel.yaml"]);
                command.env("EVENKEEL_LOG", "off,evenkeel=error");
            }
            Family::Nginx { balancing } => {
                let main = format!("worker_processes {};", case.threads());
                let (connections, http) = (raise_descriptor_limit()?, setting.nginx(balancing));
                return start_nginx(command, directory, connections, &main, &http);
            }
            Family::Haproxy => {
                fs::write(directory.join("haproxy.cfg"), setting.haproxy()?)?;
                command.args(["-db", "-q", "-f", "haproxy.cfg"]);
            }
            Family::Bare => {
                fs::write(directory.join("turns"), setting.turns())?;
                command.arg(listen.to_string());
                command.args([case.threads(), case.idle_connections()].map(|n| n.to_string()));
                command.args((!case.keeps_alive()).then_some("--close"));
                command.args(case.has_tls().then_some("--tls"));
            }
        }
        command.spawn().map(Running).context("cannot run taskset")
    }
}

fn when(holds: bool, text: &str) -> &str {
    if holds { text } else { "" }
}

impl Setting<'_> {
    fn each(&self, line: impl Fn(SocketAddr, u32) -> String) -> String {
        self.backends.iter().map(|&(address, weight)| line(address, weight) + "\n").collect()
    }

    fn evenkeel(&self, algorithm: &str) -> String {
        let Self { case, listen, admin, .. } = self;
        let (threads, idle, keepalive) =
            (case.threads(), case.idle_connections(), case.keeps_alive());
        let tls = when(case.has_tls(), ", tls: {certificates: [{cert: site.pem, key: site.key}]}");
        let check = format!(
            "health_check: {{path: /, interval: {PROBE_SECONDS}s, max_per_second: {}}}",
            case.backends
        );
        let check = when(case.kind == Kind::Probed, &check);
        let backends =
            self.each(|address, weight| format!("    - {{address: {address}, weight: {weight}}}"));
        format!(
            "server: {{threads: {threads}, max_idle_upstream_connections: {idle}}}
admin: {{address: {admin}}}
listeners: [{{address: {listen}{tls}}}]
routes: [{{pool: app}}]
pools:
  app:
    algorithm: {algorithm}
    keepalive: {keepalive}
    timeouts: {{upstream_idle: 600s}}
    {check}
    backends:
{backends}"
        )
    }

    fn nginx(&self, balancing: &str) -> String {
        let Self { case, listen, .. } = self;
        let backends = self.each(|address, weight| format!("server {address} weight={weight};"));
        let keepalive = format!(
            "keepalive {}; keepalive_requests 1000000000; keepalive_timeout 600s;",
            case.idle_connections()
        );
        let keepalive = when(case.keeps_alive(), &keepalive);
        let connection = when(!case.keeps_alive(), "close");
        let tls = when(
            case.has_tls(),
            "ssl http2; ssl_protocols TLSv1.3; ssl_certificate site.pem; ssl_certificate_key site.key",
        );
        let buffers = when(
            case.kind == Kind::LargeBody,
            "proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;",
        );
        format!(
            "upstream app {{ {balancing} {backends} {keepalive} }}
            server {{
              listen {listen} backlog=4096 reuseport {tls};
              location / {{
                proxy_pass http://app; proxy_http_version 1.1; {buffers}
                proxy_set_header Connection '{connection}';
                proxy_set_header X-Forwarded-For $remote_addr;
              }}
            }}"
        )
    }

    fn haproxy(&self) -> anyhow::Result<String> {
        let Self { case, listen, .. } = self;
        let (threads, descriptors) = (case.threads(), raise_descriptor_limit()?);
        // It asks for two descriptors a client, and one more for each check.
        let clients = descriptors * 4 / 10;
        let tls = when(case.has_tls(), "ssl crt both.pem alpn h2");
        let buffers = when(case.kind == Kind::LargeBody, "option splice-response");
        let pipes = when(case.kind == Kind::LargeBody, "maxpipes 1000");
        let balance =
            if case.backends > MAX_ROUNDROBIN_SERVERS { "static-rr" } else { "roundrobin" };
        let reuse = if case.keeps_alive() {
            "http-reuse always"
        } else {
            "http-reuse never\n option http-server-close"
        };
        let check = format!("option httpchk GET /\n default-server check inter {PROBE_SECONDS}s");
        let check = when(case.kind == Kind::Probed, &check);
        // Without ids it compares every server's name with every other's.
        let servers = (1..).zip(&self.backends).map(|(id, (address, weight))| {
            format!(" server s{id} {address} id {id} weight {weight} pool-purge-delay 600s\n")
        });
        let backends: String = servers.collect();
        Ok(format!(
            "global
 nbthread {threads}
 maxconn {clients}
 {pipes}
 tune.pool-low-fd-ratio 90
 tune.pool-high-fd-ratio 95
listen app
 mode http
 bind {listen} {tls}
 timeout connect 2s
 timeout client 60s
 timeout server 60s
 option forwardfor
 balance {balance}
 {reuse}
 {buffers}
 {check}
{backends}"
        ))
    }

    /// One cycle of smooth weighted turns, so that the bare proxy spreads load as the others do.
    fn turns(&self) -> String {
        let weights: Vec<u32> = self.backends.iter().map(|&(_, weight)| weight).collect();
        let (swrr, rng) = (Swrr::new(&weights), &mut rand::rng());
        let turns = (0..weights.iter().sum())
            .filter_map(|_| swrr.pick(Pick::first(&|_| Admission::Full, rng)));
        turns.map(|index| format!("{}\n", self.backends[index].0)).collect()
    }
}
