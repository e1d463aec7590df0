//! One case, in each proxy's configuration language.

use std::net::SocketAddr;
use std::path::Path;

use super::case::{Case, Kind, PROBE_SECONDS};
use crate::process::raise_descriptor_limit;

/// HAProxy's `roundrobin` takes no more.
const MAX_ROUNDROBIN_SERVERS: u32 = 4_095;

/// One proxy's place in one case.
pub struct Setting<'a> {
    pub case: Case,
    /// With TLS it holds site.pem and site.key, and both.pem with the two together.
    pub directory: &'a Path,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub backends: Vec<(SocketAddr, u32)>,
}

fn when(holds: bool, text: &str) -> &str {
    if holds { text } else { "" }
}

impl Setting<'_> {
    fn each(&self, line: impl Fn(SocketAddr, u32) -> String) -> String {
        self.backends.iter().map(|&(address, weight)| line(address, weight) + "\n").collect()
    }

    pub fn evenkeel(&self, fast_path: bool) -> String {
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
        let edits = when(
            case.kind == Kind::Routed,
            ", request_headers: {set: {X-Region: west}, remove: [X-Debug]}, \
             response_headers: {set: {X-Frame-Options: DENY}, remove: [X-Powered-By]}",
        );
        let paths = case.prefixes().chain(["/".into()]);
        let routes: String =
            paths.map(|p| format!("- {{path: {p}, pool: app{edits}}}\n")).collect();
        let log =
            when(case.kind == Kind::Routed, "access_log: {path: access.log, format: combined}");
        format!(
            "server: {{threads: {threads}, fast_path: {fast_path}, max_idle_upstream_connections: {idle}}}
admin: {{address: {admin}}}
listeners: [{{address: {listen}{tls}}}]
{log}
routes:
{routes}pools:
  app:
    algorithm: vnswrr
    keepalive: {keepalive}
    timeouts: {{upstream_idle: 600s}}
    {check}
    backends:
{backends}"
        )
    }

    pub fn nginx(&self, balancing: &str) -> String {
        let Self { case, listen, .. } = self;
        let backends = self.each(|address, weight| format!("server {address} weight={weight};"));
        let keepalive = format!(
            "keepalive {}; keepalive_requests 1000000000; keepalive_timeout 600s;",
            case.idle_connections() / case.threads()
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
        let edits = when(
            case.kind == Kind::Routed,
            "proxy_set_header X-Region west; proxy_set_header X-Debug '';
            add_header X-Frame-Options DENY; proxy_hide_header X-Powered-By;
            access_log access.log combined buffer=64k flush=1s;",
        );
        let paths = case.prefixes().chain([String::new()]);
        let locations: String =
            paths.map(|path| format!("location {path}/ {{ proxy_pass http://app; }}\n")).collect();
        format!(
            "upstream app {{ {balancing} {backends} {keepalive} }}
            server {{
              listen {listen} backlog=4096 reuseport {tls};
              proxy_http_version 1.1; {buffers} {edits}
              proxy_set_header Connection '{connection}';
              proxy_set_header X-Forwarded-For $remote_addr;
              {locations}
            }}"
        )
    }

    pub fn haproxy(&self) -> anyhow::Result<String> {
        let Self { case, listen, .. } = self;
        let (threads, descriptors) = (case.threads(), raise_descriptor_limit()?);
        // It asks for two descriptors a client, and one more for each check.
        let clients = descriptors * 4 / 10;
        let tls = when(case.has_tls(), "ssl crt both.pem alpn h2,http/1.1");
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
        let routing = when(
            case.kind == Kind::Routed,
            "http-request set-header X-Region west
 http-request del-header X-Debug
 http-response set-header X-Frame-Options DENY
 http-response del-header X-Powered-By
 use_backend %[path,map_beg(routes.map,app)]
 option httplog
 log stdout format raw local0",
        );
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
 {routing}
{backends}"
        ))
    }
}
