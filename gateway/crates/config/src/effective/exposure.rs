//! The keys whose text may be shown. The text of every other key is taken for a secret.

use std::path::Path;

/// What stands in place of a secret.
pub const HIDDEN: &str = "(hidden)";

/// How much of a key's text may be shown.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Exposure {
    #[default]
    Hidden,
    Whole,
    /// The path of a file, which is relative to the file that names it.
    File,
    /// A request's target, whose query is hidden.
    Target,
    /// A URL, of which only the scheme, host and port are shown.
    Url,
    /// A URL if the text has a scheme, and otherwise a file.
    UrlOrFile,
}

/// Each row has the end of a block's path, and keys of that block. In a path, a list takes no step, and `*`
/// stands for a name that the user chooses.
///
/// The `token_file` of a source is left out: it need not exist, so a token that was put there by mistake
/// would be in force.
pub const EXPOSED: &[(&str, &str, Exposure)] = &[
    (".server", "dns_servers trusted_proxies zone", Exposure::Whole),
    (".server", "state_file ticket_secret_file", Exposure::File),
    (".server.buffers", "directory", Exposure::File),
    (".server.store", "url", Exposure::Url),
    (".server.store", "password_file", Exposure::File),
    (".admin", "address hosts", Exposure::Whole),
    (".admin", "token_file", Exposure::File),
    (".metrics", "address hosts", Exposure::Whole),
    (".access_log", "path", Exposure::Whole),
    (".tracing", "service_name", Exposure::Whole),
    (".tracing", "endpoint", Exposure::Url),
    (".tracing", "token_file", Exposure::File),
    (".acme", "email profile", Exposure::Whole),
    (".acme.external_account", "key_id", Exposure::Whole),
    (".acme.external_account", "key_file", Exposure::File),
    (".acme", "ca storage", Exposure::File),
    (".acme", "directory", Exposure::Url),
    (".listeners", "address name client_ip_header trusted_proxies", Exposure::Whole),
    (".listeners", "allow deny", Exposure::Whole),
    (".listeners.tcp", "pool allow deny", Exposure::Whole),
    (".tls", "acme sni subject_alt_names", Exposure::Whole),
    (".tls.passthrough", "*", Exposure::Whole),
    (".tls", "ca cert key client_ca crl", Exposure::File),
    (".tls.certificates", "cert key", Exposure::File),
    (".tls.certificates", "host", Exposure::Whole),
    (".error_pages.*", "content_type", Exposure::Whole),
    (".error_pages.*", "file", Exposure::File),
    (".routes", "name listeners host path exact starts_with regex methods", Exposure::Whole),
    (".routes", "pool allow deny", Exposure::Whole),
    (".routes", "rewrite replace_path", Exposure::Target),
    (".routes", "redirect", Exposure::Url),
    (".routes.redirect", "to location", Exposure::Url),
    (".routes.respond", "content_type", Exposure::Whole),
    (".routes.respond", "file", Exposure::File),
    (".routes.files", "paths index fallback", Exposure::Whole),
    (".routes.files", "root", Exposure::File),
    (".routes.rewrite_cookies.flags", "name regex same_site", Exposure::Whole),
    (".routes.rollback", "to", Exposure::Whole),
    (".routes.mirror", "pool", Exposure::Whole),
    (".routes.auth", "pool copy_headers", Exposure::Whole),
    (".routes.auth", "path", Exposure::Target),
    (".routes.auth", "sign_in", Exposure::Url),
    (".routes.jwt", "issuer audience", Exposure::Whole),
    (".routes.jwt", "jwks", Exposure::UrlOrFile),
    (".routes.basic_auth", "realm", Exposure::Whole),
    (".routes.basic_auth", "file", Exposure::File),
    (".routes.rate_limit", "key group", Exposure::Whole),
    (".routes.concurrency_limit", "key group", Exposure::Whole),
    (".routes.cors", "origins methods headers expose", Exposure::Whole),
    (".routes.compression", "types", Exposure::Whole),
    (".request_headers", "remove", Exposure::Whole),
    (".response_headers", "remove charset charset_types", Exposure::Whole),
    (".refusal_headers", "remove charset charset_types", Exposure::Whole),
    (".pools.*", "backends", Exposure::Whole),
    (".pools.*.backends", "address zone", Exposure::Whole),
    (
        ".discovery",
        "name port port_name servers service namespace datacenter tag zone",
        Exposure::Whole,
    ),
    (".discovery", "path kubeconfig", Exposure::File),
    (".discovery", "url address", Exposure::Url),
    (".overrides", "path", Exposure::File),
    (".overrides", "url", Exposure::Url),
    (".health_check", "host service", Exposure::Whole),
    (".health_check", "path", Exposure::Target),
    (".sticky", "cookie path domain", Exposure::Whole),
    (".sticky", "secret_file", Exposure::File),
    (".hash", "key", Exposure::Whole),
    (".ralb", "header", Exposure::Whole),
    (".ralb.poll", "path", Exposure::Target),
    (".ralb.prometheus", "query label", Exposure::Whole),
    (".ralb.prometheus", "url", Exposure::Url),
];

impl Exposure {
    /// The exposure of `key` in the block at `path`.
    pub fn of(path: &str, key: &str) -> Self {
        let lists_key = |keys: &str| keys.split(' ').any(|own| own == key);
        let row = EXPOSED.iter().find(|(block, keys, _)| path.ends_with(block) && lists_key(keys));
        row.map_or(Self::Hidden, |(.., exposure)| *exposure)
    }

    /// Returns `text` as it would be written in the main file. `folder` leads from that file to the one
    /// that holds the text.
    pub fn relocate(self, text: &str, folder: &Path) -> Option<String> {
        let is_file = self == Self::File || self == Self::UrlOrFile && !text.contains("://");
        let has_moved = is_file && !folder.as_os_str().is_empty();
        has_moved.then(|| folder.join(text).display().to_string())
    }

    /// Returns what may be shown of `text`; `None` if all of it may.
    pub fn censor(self, text: &str) -> Option<String> {
        match self {
            Self::Hidden => Some(HIDDEN.into()),
            Self::Whole | Self::File => None,
            Self::Target => text.split_once('?').map(|(path, _)| format!("{path}?{HIDDEN}")),
            Self::Url => censor_url(text),
            Self::UrlOrFile => text.contains("://").then(|| censor_url(text))?,
        }
    }
}

fn censor_url(text: &str) -> Option<String> {
    let is_delimiter = |c| "/\\?#".contains(c);
    let scheme = text.split_once("://").filter(|(name, _)| name.chars().all(char::is_alphabetic));
    let (scheme, rest) = text.split_at(scheme.map_or(0, |(name, _)| name.len() + "://".len()));
    let (authority, target) = rest.split_at(rest.find(is_delimiter).unwrap_or(rest.len()));
    // An `@` further on may end a password that has a delimiter in it.
    if target.contains('@') {
        return Some(format!("{scheme}{HIDDEN}"));
    }
    let authority = match authority.rsplit_once('@') {
        Some((_, host)) => format!("{HIDDEN}@{host}"),
        None => authority.to_owned(),
    };
    let target = if target.len() > 1 { &format!("/{HIDDEN}") } else { target };
    Some(format!("{scheme}{authority}{target}")).filter(|shown| shown != text)
}
