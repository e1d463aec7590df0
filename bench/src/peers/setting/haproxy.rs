//! A case in HAProxy's language.

use super::Setting;
use crate::content::LARGE;
use crate::origin::Protocol;
use crate::peers::case::{Case, PROBE_SECONDS, WEBSOCKET_PATH};
use crate::peers::routes::Routes;

/// HAProxy's `roundrobin` takes no more.
const MAX_ROUNDROBIN_SERVERS: u32 = 4_095;

/// HAProxy reads no files while it runs, and needs a Lua script or an agent to ask an auth service.
/// The case of a cache is measured against nginx alone.
pub fn can_serve(case: &Case) -> bool {
    !case.serves_files && !case.asks_auth && !case.caches
}

/// The text of routes.map, which [`config`] names.
pub fn map(case: &Case) -> String {
    let prefixes = case.routes.prefixes().map(|prefix| prefix + "/");
    prefixes.chain(case.routes.regexes()).map(|key| key + " app\n").collect()
}

/// `descriptors` is the limit on open files.
pub fn config(setting: &Setting<'_>, descriptors: u64) -> String {
    let case = &setting.case;
    let mut lines = vec![
        format!("global\n nbthread {}", case.threads),
        // It asks for two descriptors a client, and one more for each check.
        format!(" maxconn {}", descriptors * 4 / 10),
        " tune.pool-low-fd-ratio 90\n tune.pool-high-fd-ratio 95".into(),
    ];
    if case.mix.contains(&LARGE) {
        lines.push(" maxpipes 1000".into());
    }
    lines.push(format!("defaults\n mode {}", if case.is_tcp { "tcp" } else { "http" }));
    lines.push(" timeout connect 2s\n timeout client 60s\n timeout server 60s".into());
    lines.extend(frontend(setting));
    lines.extend(backend(setting));
    if let Some(address) = case.websockets {
        lines.push(format!("backend sockets\n server only {address}"));
    }
    lines.join("\n") + "\n"
}

fn frontend(Setting { case, listen, .. }: &Setting<'_>) -> Vec<String> {
    let tls = if case.has_tls() { "ssl crt both.pem alpn h2,http/1.1" } else { "" };
    let mut lines = vec![format!("frontend site\n bind {listen} {tls}")];
    if !case.is_tcp {
        lines.push(" option forwardfor".into());
    }
    if case.edits_headers {
        lines.push(
            " http-request set-header X-Region west
              http-request del-header X-Debug
              http-response set-header X-Frame-Options DENY
              http-response del-header X-Powered-By"
                .into(),
        );
    }
    if case.logs {
        lines.push(" option httplog\n log stdout format raw local0".into());
    }
    if case.compresses {
        lines.push(" compression algo gzip\n compression type application/json".into());
    }
    if case.websockets.is_some() {
        lines.push(format!(" use_backend sockets if {{ path {WEBSOCKET_PATH} }}"));
    }
    let routing = match case.routes {
        Routes::One => " default_backend app",
        Routes::Prefixes => " use_backend %[path,map_beg(routes.map,app)]",
        Routes::Regexes => " use_backend %[path,map_reg(routes.map)]",
    };
    lines.push(routing.into());
    lines
}

fn backend(Setting { case, backends, .. }: &Setting<'_>) -> Vec<String> {
    let balance = if case.backends > MAX_ROUNDROBIN_SERVERS { "static-rr" } else { "roundrobin" };
    let reuse = if case.keeps_alive { "always" } else { "never\n option http-server-close" };
    let mut lines = vec![format!("backend app\n balance {balance}")];
    if !case.is_tcp {
        lines.push(format!(" http-reuse {reuse}"));
    }
    if case.mix.contains(&LARGE) {
        lines.push(" option splice-response".into());
    }
    if case.probes {
        lines.push(format!(" option httpchk GET /\n default-server check inter {PROBE_SECONDS}s"));
    }
    let protocol = match case.backend_protocol {
        Protocol::Http1 => "",
        Protocol::Tls => "ssl verify required ca-file origin.pem sni str(localhost)",
        Protocol::Http2 => "proto h2",
    };
    // Without ids it compares every server's name with every other's.
    for (id, (address, weight)) in (1..).zip(backends) {
        let server = format!(" server s{id} {address} id {id} weight {weight}");
        lines.push(format!("{server} pool-purge-delay 600s {protocol}"));
    }
    lines
}
