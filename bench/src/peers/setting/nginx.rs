//! A case in the language of nginx and Tengine.

use super::Setting;
use crate::content::{ASSETS, LARGE, ORDERS};
use crate::origin::{AUTH_PATH, Protocol};
use crate::peers::case::{Case, WEBSOCKET_PATH};

/// The directives of the main context.
pub fn main(case: &Case) -> String {
    format!("worker_processes {}; pcre_jit on;", case.threads)
}

/// The directives of the `http` context. `balancing` is the upstream's directive for that.
pub fn http(setting: &Setting<'_>, balancing: &str) -> String {
    let Setting { case, listen, auth_service, backends, .. } = setting;
    let keepalive = format!(
        "keepalive {}; keepalive_requests 1000000000; keepalive_timeout 600s;",
        case.idle_connections() / case.threads
    );
    let mut lines = vec![format!("upstream app {{ {balancing}")];
    for (address, weight) in backends {
        lines.push(format!("server {address} weight={weight};"));
    }
    if case.keeps_alive {
        lines.push(keepalive.clone());
    }
    lines.push("}".into());
    if case.asks_auth {
        lines.push(format!("upstream auth {{ server {auth_service}; {keepalive} }}"));
    }
    if case.caches {
        lines.push("proxy_cache_path cache keys_zone=pages:1m use_temp_path=off;".into());
    }
    let tls = if case.has_tls() { "ssl http2" } else { "" };
    lines.push(format!("server {{ listen {listen} backlog=4096 reuseport {tls};"));
    lines.extend(server(case).into_iter().map(String::from));
    lines.extend(locations(case));
    lines.join("\n") + "}"
}

/// The directives that every location inherits.
fn server(case: &Case) -> Vec<&'static str> {
    let mut lines = vec![
        "proxy_http_version 1.1; proxy_set_header X-Forwarded-For $remote_addr;",
        if case.keeps_alive {
            "proxy_set_header Connection '';"
        } else {
            "proxy_set_header Connection close;"
        },
    ];
    if case.has_tls() {
        lines
            .push("ssl_protocols TLSv1.3; ssl_certificate site.pem; ssl_certificate_key site.key;");
    }
    match case.backend_protocol {
        Protocol::Http1 => {}
        Protocol::Tls => lines.push(
            "proxy_ssl_protocols TLSv1.3; proxy_ssl_session_reuse on;
            proxy_ssl_server_name on; proxy_ssl_name localhost;
            proxy_ssl_verify on; proxy_ssl_trusted_certificate origin.pem;",
        ),
        Protocol::Http2 => lines.push("grpc_set_header X-Forwarded-For $remote_addr;"),
    }
    // With these buffers, one read takes a whole response.
    if case.mix.contains(&LARGE) {
        lines.push("proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;");
    } else if case.mix.contains(&ORDERS) {
        lines.push("proxy_buffer_size 32k; proxy_buffers 4 32k;");
    }
    if case.edits_headers {
        lines.push(
            "proxy_set_header X-Region west; proxy_set_header X-Debug '';
            add_header X-Frame-Options DENY; proxy_hide_header X-Powered-By;",
        );
    }
    if case.logs {
        lines.push("access_log access.log combined buffer=64k flush=1s;");
    }
    if case.compresses {
        lines.push(
            "gzip on; gzip_vary on; gzip_min_length 256;
            gzip_types application/json text/css text/javascript;",
        );
    }
    if case.caches {
        // With `open_file_cache`, a hit does not open its file again.
        lines.push(
            "proxy_cache pages; proxy_cache_valid 200 1h; proxy_cache_lock on;
            open_file_cache max=1000 inactive=600s;",
        );
    }
    if case.asks_auth {
        lines.push("proxy_set_header X-User $user;");
    }
    lines
}

fn locations(case: &Case) -> Vec<String> {
    let mut pass = String::from(match case.backend_protocol {
        Protocol::Http1 => "proxy_pass http://app;",
        Protocol::Tls => "proxy_pass https://app;",
        // Only this module speaks HTTP/2 to backends. It carries any request, not only gRPC.
        Protocol::Http2 => "grpc_pass grpc://app;",
    });
    let mut lines = Vec::new();
    if case.asks_auth {
        pass += &format!("auth_request {AUTH_PATH}; auth_request_set $user $upstream_http_x_user;");
        lines.push(format!(
            "location = {AUTH_PATH} {{
              internal; proxy_pass http://auth; proxy_pass_request_body off;
              proxy_set_header Connection ''; proxy_set_header Content-Length '';
              proxy_set_header X-Original-URI $request_uri;
            }}"
        ));
    }
    lines.extend(case.routes.prefixes().map(|prefix| format!("location {prefix}/ {{ {pass} }}")));
    lines.extend(case.routes.regexes().map(|regex| format!("location ~ '{regex}' {{ {pass} }}")));
    let default = if case.routes.has_default() { &pass } else { "return 404;" };
    lines.push(format!("location / {{ {default} }}"));
    if case.serves_files {
        // `sendfile` stays off. It costs a quarter more for a file of 4 kB, and TLS cannot use it.
        let precompressed = if case.compresses { "gzip_static on;" } else { "" };
        lines.push(format!(
            "location {ASSETS}/ {{
              root www; open_file_cache max=1000 inactive=600s; open_file_cache_errors on;
              types {{ text/css css; text/javascript js; image/jpeg jpg; image/png png; }}
              {precompressed}
            }}"
        ));
    }
    if let Some(address) = case.websockets {
        lines.push(format!(
            "location = {WEBSOCKET_PATH} {{
              proxy_pass http://{address};
              proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
            }}"
        ));
    }
    lines
}
