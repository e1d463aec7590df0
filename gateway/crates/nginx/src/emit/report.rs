//! The list of all that was not carried over.

use crate::model::access;
use crate::parse::directive::{Directive, Loss};

/// Starts of the names of directives that tune nginx's own workings.
const UNNEEDED: &str = "accept_mutex aio check_keepalive_requests check_shm_size client_body_buffer_size \
    client_body_in_ client_header_buffer_size connection_pool_size daemon debug_points default_type directio \
    events fastcgi_temp_path google_perftools_ gzip_vary keepalive_requests load_module lock_file log_not_found \
    log_subrequest map_hash_ master_process mp4_buffer_size mp4_max_buffer_size open_file_cache \
    open_log_file_cache output_buffers pcre_jit pid postpone_ preread_buffer_size proxy_buffer_size \
    proxy_buffers proxy_busy_buffers_size proxy_half_close proxy_headers_hash_ proxy_http_version \
    proxy_send_lowat proxy_socket_rcvbuf proxy_socket_sndbuf proxy_temp_file_write_size read_ahead referer_hash_ \
    request_pool_size reset_timedout_connection scgi_temp_path send_lowat sendfile server_names_hash_ \
    server_tokens ssl_dhparam ssl_prefer_server_ciphers ssl_session_ subrequest_output_buffer_size tcp_no \
    thread_pool timer_resolution types uninitialized_variable_warn uwsgi_temp_path variables_hash_ worker_ \
    working_directory zone";

/// These carry over wherever they have an effect. So one that is left unread has none.
const CARRIED_OVER: &str = "absolute_redirect add_header alias allow auth_basic auth_basic_user_file auth_request \
    auth_request_set break charset charset_types client_max_body_size deny disable_symlinks error_page expires \
    gzip gzip_static gzip_types if index internal limit_conn_dry_run limit_conn_status limit_conn_zone \
    limit_except limit_req_dry_run limit_req_status limit_req_zone location map mirror port_in_redirect \
    proxy_buffering proxy_cache proxy_cache_bypass proxy_cache_key proxy_cache_methods proxy_cache_use_stale \
    proxy_cache_valid proxy_connect_timeout proxy_cookie_domain proxy_cookie_flags proxy_cookie_path \
    proxy_hide_header proxy_intercept_errors proxy_method proxy_next_upstream proxy_next_upstream_tries \
    proxy_no_cache proxy_pass proxy_pass_header proxy_pass_request_body proxy_pass_request_headers proxy_protocol \
    proxy_read_timeout proxy_redirect proxy_request_buffering proxy_send_timeout proxy_set_header proxy_timeout \
    return rewrite root satisfy server_name_in_redirect set ssl_certificate ssl_certificate_key try_files";

/// Starts of names that change no request's way, and what to know in their place.
const HINTS: [(&str, &str); 12] = [
    ("access_log log_format", "set `access_log` if you want one"),
    ("error_log rewrite_log", "the gateway logs to stderr"),
    ("fastcgi_ uwsgi_ scgi_ memcached_", "backends must speak HTTP"),
    ("ssl_", "TLS has fixed ciphers and settings"),
    (
        "proxy_cache proxy_ignore_headers proxy_store slice",
        "`cache` sets only `ttl` and `stale_if_error`, and follows the backend's headers",
    ),
    (
        "ssi sub_filter source_charset override_charset charset_map add_before add_after addition_types",
        "bodies pass unchanged",
    ),
    ("gzip_ brotli gunzip", "`compression` sets only `types`"),
    ("client_body_temp_path proxy_temp_path proxy_max_temp_file_size", "see `server.buffers`"),
    ("mail", "a `tcp` listener can pass mail on unread"),
    ("resolver", "see `server.dns_servers`"),
    ("large_client_header_buffers", "see `server.max_header_size`"),
    (
        "add_trailer auth_delay chunked_transfer_encoding early_hints etag geo http2_ http3 if_modified_since \
         keepalive_ limit_conn_ limit_rate limit_req_ lingering_ max_ranges msie_ preread_timeout proxy_bind \
         proxy_download_rate proxy_force_ranges proxy_ignore_client_abort proxy_limit_rate \
         proxy_next_upstream_timeout proxy_pass_trailers proxy_protocol_timeout proxy_responses \
         proxy_socket_keepalive proxy_ssl_ proxy_upload_rate quic_ session_sticky_hide_cookie split_clients \
         underscores_in_headers userid",
        "the gateway has no such setting",
    ),
];

/// Starts of names that do change it.
const ROUTING: &str = "autoindex merge_slashes recursive_error_pages";

/// Starts of names without which something can leak, or a cookie or a check is weaker, and what then happens.
const PROTECTIVE: [(&str, &str); 6] = [
    (
        "more_clear_input_headers more_set_input_headers",
        "the backend gets the client's own headers",
    ),
    ("more_clear_headers more_set_headers", "clients get the backend's own headers"),
    ("set_cookie_flag", "cookies keep the backend's own flags"),
    ("proxy_set_body", "the backend gets the client's own body"),
    ("proxy_ssl_crl", "a backend's revoked certificate is accepted"),
    (
        "js_header_filter js_body_filter header_filter_by_lua body_filter_by_lua",
        "clients get what it may have removed",
    ),
];

const ALWAYS: &str = "note: unlike nginx, the gateway always sets X-Forwarded-* and X-Request-Id, follows \
    X-Accel-Redirect only to `internal` locations, takes files' types from its own table, and refuses ambiguous \
    paths. It is stricter too: a guard, a limit or `internal` also covers its path in other letter cases, without \
    its final slash and where a regex location takes it, the default server's guards and limits cover other hosts \
    on the same pool, clients cannot send identity headers, and dotfiles are not served; see \
    \"Moving from nginx\"\n";

pub struct Report {
    /// The verdict, and then a line a loss: the most serious last, and otherwise in the order of the files.
    pub text: String,
    pub lost_access_rules: usize,
    /// Some requests may go elsewhere than in nginx, or be let in or kept out otherwise.
    pub differs: bool,
}

impl Report {
    pub fn of(tree: &[Directive]) -> Self {
        let mut lines = Vec::new();
        collect(tree, true, &mut lines);
        // A file that is included many times is reported once.
        let mut seen = std::collections::HashSet::new();
        lines.retain(|(_, line)| seen.insert(line.clone()));
        lines.sort_by_key(|&(loss, _)| loss);
        let [unknown, routing, access] = [Loss::Unknown, Loss::Routing, Loss::Access]
            .map(|wanted| lines.iter().filter(|(loss, _)| *loss == wanted).count());
        let verdict = |count| match (count, unknown) {
            (0, 0) => "is as in nginx".to_owned(),
            (0, _) => "may differ, by an unknown directive".into(),
            (1, _) => "differs, in 1 line".into(),
            _ => format!("differs, in {count} lines"),
        };
        let verdict = format!("routing {}; access {}\n", verdict(routing), verdict(access));
        let text = [verdict, ALWAYS.into()]
            .into_iter()
            .chain(lines.into_iter().map(|(_, line)| line))
            .collect();
        Self { text, lost_access_rules: access, differs: unknown + routing + access > 0 }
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
                Loss::Dropped | Loss::Unknown => "dropped",
                Loss::Routing => "routing",
                Loss::Access => "access",
            };
            let (position, title) = (directive.position(), directive.title());
            lines.push((*loss, format!("{position}: {label}: `{title}` {text}\n")));
        }
        // Other blocks hold data, as `map` does, or are lost whole.
        if ["http", "stream", "upstream", "server", "location", "if", "limit_except"]
            .contains(&&*directive.name)
        {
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
    // Each of the gRPC module's settings means what its namesake in the proxy module does.
    let name = &*directive.name.replacen("grpc_", "proxy_", 1);
    let is_among = |starts: &str| starts.split(' ').any(|start| name.starts_with(start));
    let is_off = directive.first() == "off";
    if directive.is_passed_over() {
        (Loss::Unneeded, "is never applied, since a rewrite leaves its location first".into())
    } else if access::is_foreign_rule(directive)
        || ["limit_conn", "limit_req", "set_real_ip_from", "real_ip_header"].contains(&name)
    {
        (Loss::Access, "has no equivalent here".into())
    } else if let Some((_, effect)) = PROTECTIVE.iter().find(|(starts, _)| is_among(starts)) {
        (Loss::Access, format!("is not carried over, so {effect}"))
    } else if is_among(UNNEEDED) || ["env", "user"].contains(&name) {
        (Loss::Unneeded, "concerns nginx's own workings".into())
    } else if is_off && is_among("auth_ access_log autoindex ignore_invalid_headers ssi") {
        (Loss::Unneeded, "asks for what the gateway does anyway".into())
    } else if CARRIED_OVER.split(' ').any(|known| known == name) {
        (Loss::Unneeded, "has no effect on any route that is imported".into())
    } else if let Some((_, hint)) = HINTS.iter().find(|(starts, _)| is_among(starts)) {
        (Loss::Dropped, format!("is not carried over; {hint}"))
    } else if is_among(ROUTING) {
        (Loss::Routing, "is not carried over".into())
    } else if name.contains("lua") {
        (Loss::Unknown, "is not carried over; the gateway runs no Lua".into())
    } else {
        (Loss::Unknown, "is not carried over, and is unknown here".into())
    }
}
