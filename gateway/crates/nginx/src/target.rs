//! The argument of `proxy_pass` or `grpc_pass`.

use anyhow::Result;
use evenkeel_config::Endpoint;

use crate::directive::Directive;
use crate::values::{accepted, without_braces};

pub struct Target<'a> {
    pub directive: &'a Directive,
    /// An upstream's name, `HOST[:PORT]` or `unix:PATH`.
    pub authority: String,
    /// What replaces the location's prefix.
    pub uri: Option<String>,
    pub is_tls: bool,
    pub is_grpc: bool,
}

impl<'a> Target<'a> {
    /// Locations do not inherit it.
    pub fn directive_in(location: &Directive) -> Option<&Directive> {
        location.child("proxy_pass").or_else(|| location.child("grpc_pass"))
    }

    /// `None` if it depends on variables.
    pub fn parse(directive: &'a Directive) -> Result<Option<Self>> {
        let url = without_braces(directive.only()?);
        let url = url.strip_suffix("$request_uri").filter(|u| !u.ends_with('/')).unwrap_or(&url);
        if url.contains('$') {
            return Ok(None);
        }
        let is_grpc = directive.name == "grpc_pass";
        let (scheme, rest) = url.split_once("://").unwrap_or(("grpc", url));
        let is_tls = match (&*scheme.to_ascii_lowercase(), is_grpc) {
            ("http", false) | ("grpc", true) => false,
            ("https", false) | ("grpcs", true) => true,
            _ => return Err(directive.invalid("needs a URL, such as http://127.0.0.1:8080")),
        };
        let (authority, uri) = match rest.strip_prefix("unix:") {
            Some(path) => rest.split_at("unix:".len() + path.find(':').unwrap_or(path.len())),
            None => rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())),
        };
        let uri = Some(uri.trim_start_matches(':').to_owned()).filter(|uri| !uri.is_empty());
        if uri.is_some() && directive.first().contains('$') {
            return Ok(None);
        }
        Ok(Some(Self { directive, authority: authority.to_owned(), uri, is_tls, is_grpc }))
    }

    pub fn default_port(&self) -> u16 {
        if self.is_tls { 443 } else { 80 }
    }

    /// nginx's `$proxy_host`, which is the `Host` that it sends unless told otherwise.
    pub fn host(&self) -> &str {
        if self.authority.starts_with("unix:") {
            return "localhost";
        }
        let default_port = format!(":{}", self.default_port());
        self.authority.strip_suffix(&default_port).unwrap_or(&self.authority)
    }

    /// The name of one of its module's directives: `proxy_SUFFIX` or `grpc_SUFFIX`.
    pub fn setting(&self, suffix: &str) -> String {
        format!("{}_{suffix}", if self.is_grpc { "grpc" } else { "proxy" })
    }
}

pub fn endpoint(address: &str, default_port: u16) -> Option<Endpoint> {
    accepted(address).or_else(|| accepted(&format!("{address}:{default_port}")))
}
