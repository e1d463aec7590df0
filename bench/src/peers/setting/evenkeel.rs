//! A case as the gateway's YAML.

use super::Setting;
use crate::content::ASSETS;
use crate::origin::{AUTH_PATH, Protocol};
use crate::peers::case::{Case, PROBE_SECONDS, WEBSOCKET_PATH};

pub fn config(setting: &Setting<'_>, fast_path: bool) -> String {
    let Setting { case, listen, admin, .. } = setting;
    let (threads, idle) = (case.threads, case.idle_connections());
    let mut lines = vec![
        format!("server: {{threads: {threads}, fast_path: {fast_path},"),
        format!("  max_idle_upstream_connections: {idle}}}"),
        format!("admin: {{address: {admin}}}"),
        format!("listeners:\n- address: {listen}"),
    ];
    if case.has_tls() {
        lines.push("  tls: {certificates: [{cert: site.pem, key: site.key}]}".into());
    }
    if case.logs {
        lines.push("access_log: {path: access.log, format: combined}".into());
    }
    if case.is_tcp {
        lines.push("  tcp: {pool: app}".into());
    } else {
        lines.push("routes:".into());
        lines.extend(routes(case).iter().map(|keys| format!("- {{{keys}}}")));
    }
    lines.push("pools:".into());
    lines.extend(pools(setting));
    lines.join("\n") + "\n"
}

/// The keys of each route.
fn routes(case: &Case) -> Vec<String> {
    let mut shared = String::new();
    if case.edits_headers {
        shared += ", request_headers: {set: {X-Region: west}, remove: [X-Debug]}, \
                   response_headers: {set: {X-Frame-Options: DENY}, remove: [X-Powered-By]}";
    }
    if case.compresses {
        shared += ", compression: true";
    }
    if case.caches {
        shared += ", cache: {ttl: 1h}";
    }
    if case.asks_auth {
        shared += &format!(", auth: {{pool: auth, path: {AUTH_PATH}, copy_headers: [X-User]}}");
    }
    let prefixes = case.routes.prefixes().chain(case.routes.has_default().then(|| "/".into()));
    let prefixes = prefixes.map(|prefix| format!("path: {prefix}"));
    let regexes = case.routes.regexes().map(|regex| format!("regex: '{regex}'"));
    let mut routes: Vec<_> =
        prefixes.chain(regexes).map(|matcher| format!("{matcher}, pool: app{shared}")).collect();
    if case.serves_files {
        let precompressed = if case.compresses { ", precompressed: true" } else { "" };
        routes.push(format!("path: {ASSETS}, files: {{root: www{precompressed}}}{shared}"));
    }
    if case.websockets.is_some() {
        routes.push(format!("path: {WEBSOCKET_PATH}, pool: sockets"));
    }
    routes
}

fn pools(setting: &Setting<'_>) -> Vec<String> {
    let Setting { case, auth_service, backends, .. } = setting;
    let timeouts = "timeouts: {upstream_idle: 600s}";
    let mut lines = vec!["  app:\n    algorithm: vnswrr".into()];
    if !case.is_tcp {
        lines.push(format!("    keepalive: {}\n    {timeouts}", case.keeps_alive));
    }
    match case.backend_protocol {
        Protocol::Http1 => {}
        Protocol::Tls => lines.push("    tls: {sni: localhost, ca: origin.pem}".into()),
        Protocol::Http2 => lines.push("    protocol: http2".into()),
    }
    if case.probes {
        let pace = format!("interval: {PROBE_SECONDS}s, max_per_second: {}", case.backends);
        lines.push(format!("    health_check: {{path: /, {pace}}}"));
    }
    lines.push("    backends:".into());
    for (address, weight) in backends {
        lines.push(format!("    - {{address: {address}, weight: {weight}}}"));
    }
    if case.asks_auth {
        lines.push(format!("  auth: {{backends: [{auth_service}], {timeouts}}}"));
    }
    if let Some(address) = case.websockets {
        lines.push(format!("  sockets: {{backends: [{address}]}}"));
    }
    lines
}
