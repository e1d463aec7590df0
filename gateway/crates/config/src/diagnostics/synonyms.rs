//! The words that people bring from nginx, HAProxy, Envoy and Traefik, and what to write instead.
//!
//! They are only ever suggested, never accepted, so that a setting has one name.

/// Other names for a key, which apply in a block that has that key. The first match wins.
const RENAMED: &[(&str, &str)] = &[
    ("listen listener bind frontend frontends entrypoints port", "listeners"),
    ("location locations routers rules", "routes"),
    ("upstream upstreams clusters services", "pools"),
    ("workers worker_processes worker_threads", "threads"),
    ("listen bind addr server url target", "address"),
    ("server_name hostname domain hosts domains", "host"),
    ("location prefix path_prefix uri url file", "path"),
    ("upstream backend cluster service target", "pool"),
    ("server servers endpoints targets hosts members upstreams", "backends"),
    ("balance lb lb_policy load_balancing method policy strategy", "algorithm"),
    ("check health", "health_check"),
    ("ssl https", "tls"),
    ("http2", "h2c"),
    ("crt certificate cert_file ssl_certificate", "cert"),
    ("private_key key_file ssl_certificate_key", "key"),
    ("passes healthy_threshold", "rise"),
    ("fails unhealthy_threshold", "fall"),
    ("tries count max", "attempts"),
    ("rate rps", "per_second"),
    ("method", "methods"),
    ("cookie", "cookies"),
    ("match pattern regexp", "regex"),
    ("weights canary", "split"),
    ("whitelist allowlist", "allow"),
    ("blacklist denylist block", "deny"),
    ("auth_request forward_auth ext_authz", "auth"),
    ("auth_basic", "basic_auth"),
    ("auth_jwt jwt_authn", "jwt"),
    ("jwks_uri jwks_url jwks_file keys", "jwks"),
    ("iss issuers", "issuer"),
    ("aud audiences", "audience"),
    ("claims claim_to_headers", "copy_claims"),
    ("error_page", "error_pages"),
    ("proxy_redirect", "rewrite_redirects"),
    ("proxy_cookie_path proxy_cookie_domain", "rewrite_cookies"),
    ("session_sticky affinity", "sticky"),
    ("gzip", "compression"),
    ("maxconn max_connections", "max_conns"),
    ("origin allow_origins allowed_origins", "origins"),
    ("allow_methods allowed_methods", "methods"),
    ("allow_headers allowed_headers", "headers"),
    ("expose_headers exposed_headers", "expose"),
    ("allow_credentials", "credentials"),
    ("disabled", "down"),
];

/// Keys that take more than a new name: the words, a key of the blocks where it applies, the fix.
const RESHAPED: &[(&str, &str, &str)] = &[
    ("port host ip", "address", "write both parts in `address`, as in 127.0.0.1:8080"),
    ("name", "backends", "a pool's name is its key under `pools`; leave it out"),
    ("name", "address", "it goes by its `address`; leave the name out"),
    ("upstream_idle", "tunnel", "it is only for a pool, whose routes share its idle connections"),
    ("budget_percent", "attempts", "it is only for a pool, whose routes share its retry budget"),
    ("token", "token_file", "put the token in a file, and name that in `token_file`"),
    ("key hmac hmac_key", "key_file", "put the key in a file, and name that in `key_file`"),
    ("set add remove", "present", "`headers` matches requests; edit in `request_headers`"),
    ("value exact", "present", "write the value alone, or `equals`"),
    ("cert key", "certificates", "write `certificates: [{cert: FILE, key: FILE}]`"),
    ("verify", "insecure_skip_verify", "it is on, unless you write `insecure_skip_verify: true`"),
    ("labels", "weight", "labels go with `targets: [HOST:PORT]`; here, write `weight: N`"),
    ("weight", "targets", "write `labels: {weight: \"2\"}`"),
];

/// Keys that are known in no block, and what does their job.
const FOREIGN: &[(&str, &str)] = &[
    ("enabled enable", "a block is on when it is there; leave this key out"),
    ("http events", "nginx's blocks are not keys here; `evenkeel import-nginx FILE` converts them"),
    ("proxy_pass", "write `pool: NAME` in a route, and list the servers in `pools.NAME.backends`"),
    ("server_name", "write `host` in a route"),
    ("return", "write `respond` or `redirect` in a route"),
    ("root alias try_files index", "write `files: {root: DIRECTORY}` in a route"),
    ("include", "only the main file may include others, at its top level"),
    ("proxy_set_header", "write `request_headers: {set: {NAME: VALUE}}` in a route"),
    ("add_header", "write `response_headers: {add: {NAME: VALUE}}` in a route"),
    ("proxy_hide_header", "write `response_headers: {remove: [NAME]}` in a route"),
    ("client_max_body_size", "write `max_body_size` in a route"),
    ("limit_req", "write `rate_limit: {per_second: N}` in a route"),
    ("limit_conn", "write `concurrency_limit: {max: N}` in a route"),
    ("gzip", "write `compression: true` in a route"),
    ("websocket", "WebSockets need no setting; leave it out"),
    ("proxy_buffering", "responses are buffered, unless a route has `buffer: {response: never}`"),
    (
        "proxy_request_buffering",
        "requests are buffered, unless a route has `buffer: {request: never}`",
    ),
    ("client_body_temp_path proxy_temp_path", "write `server: {buffers: {directory: PATH}}`"),
    (
        "proxy_connect_timeout connect_timeout",
        "write `timeouts: {connect: TIME}` in the pool or route",
    ),
    ("proxy_read_timeout read_timeout", "write `timeouts: {read: TIME}` in the pool or route"),
    ("proxy_send_timeout write_timeout", "write `timeouts: {write: TIME}` in the pool or route"),
    (
        "proxy_next_upstream proxy_next_upstream_tries",
        "write `retries: {attempts: N}` in the pool or route",
    ),
    ("proxy_http_version", "write `protocol: http1` or `protocol: http2` in the pool"),
    (
        "keepalive_timeout",
        "write `server.client_timeouts.idle`, or a pool's `timeouts.upstream_idle`",
    ),
    ("least_conn", "write `algorithm: least_conn` in the pool"),
    ("ip_hash", "write `algorithm: hash` in the pool"),
    (
        "ssl_certificate ssl_certificate_key",
        "write `tls: {certificates: [{cert: FILE, key: FILE}]}` in a listener",
    ),
    ("worker_processes workers", "write `server: {threads: N}`"),
    ("worker_connections", "write `server: {max_connections: N}`"),
    ("resolver", "write `server: {dns_servers: [IP]}`"),
    ("set_real_ip_from", "write `server: {trusted_proxies: [CIDR]}`"),
    ("error_log log_level", "the log goes to standard error, and EVENKEEL_LOG sets its level"),
];

/// Other names for a choice: the words, a choice among which it applies, the fix.
const CHOICES: &[(&str, &str, &str)] = &[
    ("wrr weighted weighted_round_robin", "swrr", "write `vnswrr`, or `swrr` for nginx's order"),
    ("rr", "round_robin", "did you mean `round_robin`?"),
    ("ip_hash source", "hash", "write `hash`, whose default key is the client's IP"),
    ("ketama consistent", "hash", "write `hash`, and set `hash.ring: ketama`"),
    ("consistent_hash maglev ring_hash", "hash", "write `hash`, and set `hash.key`"),
    ("sticky", "hash", "leave `algorithm` out, and write `sticky: {}` in the pool"),
    ("ewma peak_ewma least_time", "latency", "did you mean `latency`?"),
    ("least_request p2c", "least_conn", "did you mean `least_conn`?"),
    ("off false no", "never", "write `never`"),
    ("on true yes", "never", "write `auto`, or `always` to buffer streams too"),
    ("h2 h2c grpc", "http2", "did you mean `http2`?"),
    ("http http/1.1 1.1", "http1", "did you mean `http1`?"),
    ("https", "http1", "leave `protocol` out, and write `tls: {}` in the pool"),
    ("https", "tcp", "write `http`; checks use the pool's `tls`"),
    ("k8s", "kubernetes", "did you mean `kubernetes`?"),
    ("srv", "dns", "write `type: dns` and `record: srv`"),
    ("http:// https://", "dns", "write `{type: http, url: URL}`"),
    ("static", "dns", "list fixed addresses in the pool's `backends`"),
    ("main common text", "combined", "did you mean `combined`?"),
];

/// Blocks that are in force even when they are left out: a key of the block, and how to turn it off.
const ON_BY_DEFAULT: &[(&str, &str)] = &[
    ("response", "to buffer nothing, write `{request: never, response: never}`"),
    ("per_body", "to buffer nothing, give each route `buffer: {request: never, response: never}`"),
    ("attempts", "to retry nothing, write `{attempts: 1}`"),
];

/// How to turn off the block whose keys are `known`, if leaving it out does not.
pub(crate) fn for_turning_off(known: &[&str]) -> Option<&'static str> {
    ON_BY_DEFAULT.iter().find(|(key, _)| known.contains(key)).map(|(_, fix)| *fix)
}

fn applies(words: &str, given: &str) -> bool {
    words.split(' ').any(|word| word.eq_ignore_ascii_case(given))
}

fn look_up(
    table: &[(&str, &str, &'static str)],
    given: &str,
    known: &[&str],
) -> Option<&'static str> {
    table.iter().find(|row| applies(row.0, given) && known.contains(&row.1)).map(|row| row.2)
}

/// The fix for `key` in a block whose keys are `known`.
pub(crate) fn for_key(key: &str, known: &[&str]) -> Option<String> {
    let renamed = RENAMED.iter().find(|(words, ours)| applies(words, key) && known.contains(ours));
    let foreign = || FOREIGN.iter().find(|(words, _)| applies(words, key)).map(|row| row.1);
    (renamed.map(|(_, ours)| format!("did you mean `{ours}`?")))
        .or_else(|| look_up(RESHAPED, key, known).or_else(foreign).map(str::to_owned))
}

pub(crate) fn for_choice(given: &str, choices: &[&str]) -> Option<&'static str> {
    let word_or_scheme = given.split_inclusive("://").next()?;
    look_up(CHOICES, &word_or_scheme.replace('-', "_"), choices)
}
