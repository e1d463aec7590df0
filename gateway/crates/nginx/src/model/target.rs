//! The argument of `proxy_pass` or `grpc_pass`.

use anyhow::Result;
use evenkeel_config::Endpoint;

use crate::model::value::Value;
use crate::parse::directive::Directive;
use crate::parse::values::accepted;

pub struct Target<'a> {
    pub directive: &'a Directive,
    /// An upstream's name, `HOST[:PORT]` or `unix:PATH`.
    pub authority: String,
    /// What follows it, if anything does.
    pub uri: Option<Value>,
    pub is_tls: bool,
    pub is_grpc: bool,
}

impl<'a> Target<'a> {
    /// Locations do not inherit it.
    pub fn directive_in(location: &Directive) -> Option<&Directive> {
        location.child("proxy_pass").or_else(|| location.child("grpc_pass"))
    }

    /// `url` is the argument's value. `None` if its host depends on the request.
    pub fn parse(directive: &'a Directive, url: &Value) -> Result<Option<Self>> {
        let (is_grpc, head) = (directive.name == "grpc_pass", url.head());
        let (scheme, rest) = head.split_once("://").unwrap_or(("grpc", head));
        let is_tls = match (&*scheme.to_ascii_lowercase(), is_grpc) {
            ("http", false) | ("grpc", true) => false,
            ("https", false) | ("grpcs", true) => true,
            _ if directive.first().contains('$') => return Ok(None),
            _ => return Err(directive.invalid("needs a URL, such as http://127.0.0.1:8080")),
        };
        let (authority, path) = match rest.strip_prefix("unix:") {
            Some(path) => rest.split_at("unix:".len() + path.find(':').unwrap_or(path.len())),
            None => rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())),
        };
        let uri = url.skip(head.len() - path.trim_start_matches(':').len());
        let starts_path = !uri.head().is_empty()
            || uri.variables().next().is_none_or(|name| ["uri", "path"].contains(&name));
        let uri = Some(uri).filter(|uri| uri.size() > 0);
        Ok(starts_path.then(|| Self {
            directive,
            authority: authority.to_owned(),
            uri,
            is_tls,
            is_grpc,
        }))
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
