//! The list of all that was not carried over.

use crate::access;
use crate::directive::{Directive, Loss};

/// Starts of the names of directives that tune nginx's own workings.
const UNNEEDED: &str = "accept_mutex aio check_keepalive_requests check_shm_size \
    client_body_buffer_size client_body_temp_path client_header_buffer_size daemon default_type \
    directio events fastcgi_temp_path keepalive_requests load_module log_not_found master_process \
    map_hash_ open_file_cache output_buffers pcre_jit pid proxy_buffer proxy_busy_buffers_size \
    proxy_headers_hash_ proxy_http_version proxy_max_temp_file_size proxy_request_buffering \
    proxy_temp_ reset_timedout_connection scgi_temp_path sendfile server_names_hash_ server_tokens \
    ssl_dhparam ssl_prefer_server_ciphers ssl_session_ tcp_no types uwsgi_temp_path \
    variables_hash_ worker_ zone";

/// Starts of names, and what to know in their place.
const HINTS: [(&str, &str); 9] = [
    ("access_log log_format", "set `access_log` if you want one"),
    ("error_log", "the gateway logs to stderr"),
    ("root alias index try_files autoindex", "the gateway serves no files"),
    ("fastcgi_ uwsgi_ scgi_", "backends must speak HTTP"),
    ("ssl_protocols ssl_ciphers ssl_ecdh_curve", "TLS is 1.2 and 1.3, with fixed ciphers"),
    ("proxy_cache", "the gateway has no cache"),
    ("stream mail", "the gateway proxies only HTTP"),
    ("resolver", "see `server.dns_servers`"),
    ("large_client_header_buffers", "see `server.max_header_size`"),
];

pub struct Report {
    /// A line a loss: the most serious last, and otherwise in the order of the files.
    pub text: String,
    pub lost_access_rules: usize,
}

impl Report {
    pub fn of(tree: &[Directive]) -> Self {
        let mut lines = Vec::new();
        collect(tree, true, &mut lines);
        // A file that is included many times is reported once.
        let mut seen = std::collections::HashSet::new();
        lines.retain(|(_, line)| seen.insert(line.clone()));
        lines.sort_by_key(|&(loss, _)| loss);
        Self {
            lost_access_rules: lines.iter().filter(|(loss, _)| *loss == Loss::Access).count(),
            text: lines.into_iter().map(|(_, line)| line).collect(),
        }
    }
}

/// A block that is lost whole takes one line, and one more for each access rule in it.
fn collect(block: &[Directive], lists_all: bool, lines: &mut Vec<(Loss, String)>) {
    for directive in block {
        if !directive.is_read() && directive.remarks().is_empty() {
            let (loss, text) = verdict(directive);
            if lists_all || loss == Loss::Access {
                directive.remark(loss, text);
            }
        }
        for (loss, text) in directive.remarks().iter() {
            let label = match loss {
                Loss::Unneeded => "unneeded",
                Loss::Changed => "changed",
                Loss::Dropped => "dropped",
                Loss::Access => "access",
            };
            let (position, title) = (directive.position(), directive.title());
            lines.push((*loss, format!("{position}: {label}: `{title}` {text}\n")));
        }
        // Other blocks hold data, as `map` does, or have nothing to do with HTTP.
        if ["http", "upstream", "server", "location", "if"].contains(&&*directive.name) {
            collect(directive.children(), lists_all && directive.is_read(), lines);
        } else {
            collect_includes(directive.children(), lines);
        }
    }
}

fn collect_includes(block: &[Directive], lines: &mut Vec<(Loss, String)>) {
    for directive in block {
        match &*directive.name {
            "include" => collect(std::slice::from_ref(directive), false, lines),
            _ => collect_includes(directive.children(), lines),
        }
    }
}

fn verdict(directive: &Directive) -> (Loss, String) {
    let is_among = |starts: &str| starts.split(' ').any(|start| directive.name.starts_with(start));
    let opens = directive.first() == "off" || directive.name == "allow";
    let is_for_websockets = directive.name == "map" && directive.first() == "$http_upgrade";
    if access::is_rule(directive) {
        (Loss::Access, "has no equivalent".into())
    } else if is_among(UNNEEDED) || directive.name == "user" {
        (Loss::Unneeded, "concerns nginx's own workings".into())
    } else if opens && is_among("allow auth_ access_log") || is_for_websockets {
        (Loss::Unneeded, "asks for what the gateway does anyway".into())
    } else if let Some((_, hint)) = HINTS.iter().find(|(starts, _)| is_among(starts)) {
        (Loss::Dropped, format!("is not carried over; {hint}"))
    } else {
        (Loss::Dropped, "is not carried over".into())
    }
}
