//! nginx's variables, as the gateway's.

use std::collections::{HashMap, HashSet};

use crate::model::requests::Requests;
use crate::model::value::Value;
use crate::parse::directive::Directive;

/// A value that has grown past this, as by `set $a $a$a`, counts as unknown.
const MAX_VALUE_BYTES: usize = 16 << 10;

/// The variables that the files define.
#[derive(Default)]
pub struct Definitions<'a> {
    pub maps: HashMap<String, &'a Directive>,
    /// They are empty until `set` or `auth_request_set` has run.
    assigned: HashSet<String>,
}

enum Token<'a> {
    Text(&'a str),
    /// In lower case.
    Name(String),
}

fn tokens(mut rest: &str) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        let Some(after) = rest.strip_prefix('$') else {
            let text;
            (text, rest) = rest.split_at(rest.find('$').unwrap_or(rest.len()));
            return (!text.is_empty()).then_some(Token::Text(text));
        };
        let name;
        (name, rest) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}').unwrap_or((braced, "")),
            None if after.starts_with(|c: char| c.is_ascii_digit()) => after.split_at(1),
            None => after.split_at(
                after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len()),
            ),
        };
        Some(Token::Name(name.to_ascii_lowercase()))
    })
}

pub fn names_in(text: &str) -> impl Iterator<Item = String> {
    tokens(text).filter_map(|token| if let Token::Name(name) = token { Some(name) } else { None })
}

impl<'a> Definitions<'a> {
    pub fn read(http: &'a [Directive]) -> Self {
        let mut all = Self::default();
        for map in http.iter().filter(|directive| directive.name == "map") {
            all.maps.extend(
                map.args.get(1).and_then(|name| names_in(name).next()).map(|name| (name, map)),
            );
        }
        all.find_assignments(http);
        all
    }

    fn find_assignments(&mut self, block: &[Directive]) {
        for directive in block.iter().filter(|directive| directive.name != "map") {
            if matches!(&*directive.name, "set" | "auth_request_set") {
                self.assigned.extend(names_in(directive.first()));
            }
            self.find_assignments(directive.children());
        }
    }

    /// `None` if it has a variable with no equivalent. Its maps must have been resolved.
    pub fn expand(&self, text: &str, requests: &Requests) -> Option<Value> {
        let value = tokens(text).try_fold(Value::default(), |all, token| {
            Some(all.and(&match token {
                Token::Text(text) => Value::text(text),
                Token::Name(name) => self.value_of(&name, requests)?,
            }))
        })?;
        (value.size() <= MAX_VALUE_BYTES && value.is_template()).then_some(value)
    }

    fn value_of(&self, name: &str, requests: &Requests) -> Option<Value> {
        if let Some(own) = requests.variables.get(name) {
            return own.clone();
        }
        let (arrival, dashed) = (&requests.arrival, |name: &str| name.replace('_', "-"));
        let variable = match name {
            "uri" | "document_uri" => return Some(requests.uri.clone()),
            "args" | "query_string" => return Some(requests.args.clone()),
            "https" => return Some(Value::text(if arrival.is_tls { "on" } else { "" })),
            "scheme" if arrival.has_trusted_proxies => return Some(Value::text(arrival.scheme())),
            "ssl_protocol" if !arrival.is_tls => return Some(Value::default()),
            // The gateway takes no early data.
            "ssl_early_data" => return Some(Value::default()),
            "1" | "2" | "3" | "4" | "5" | "6" | "7" | "8" | "9" => {
                return Some(
                    requests
                        .captures
                        .get(name.parse::<usize>().ok()? - 1)
                        .cloned()
                        .unwrap_or_default(),
                );
            }
            "scheme" | "host" | "request_id" => name.into(),
            "ssl_client_verify" if arrival.needs_certificate == Some(true) => {
                return Some(Value::text("SUCCESS"));
            }
            "ssl_client_s_dn" => "client_subject".into(),
            "request_uri" => "uri".into(),
            "request_method" => "method".into(),
            "server_port" => "port".into(),
            "remote_addr" | "proxy_protocol_addr" => "client_ip".into(),
            "proxy_add_x_forwarded_for" => "forwarded_for".into(),
            "content_type" | "content_length" => format!("header:{}", dashed(name)),
            _ if self.assigned.contains(name) && !self.maps.contains_key(name) => {
                return Some(Value::default());
            }
            _ => match name.split_once('_')? {
                ("http", name) => format!("header:{}", dashed(name)),
                ("cookie", name) => format!("cookie:{name}"),
                ("arg", name) => return argument(name, &requests.args),
                _ => return None,
            },
        };
        Some(Value::variable(variable))
    }
}

/// `args` may be fixed text, the client's query, or the one and then the other.
fn argument(name: &str, args: &Value) -> Option<Value> {
    let (fixed, rest) = (args.head(), args.skip(args.head().len()));
    let has_query = rest.is("query") && (fixed.is_empty() || fixed.ends_with('&'));
    let mut pairs = fixed.split('&').filter_map(|pair| pair.split_once('='));
    match pairs.find(|(own, _)| own.eq_ignore_ascii_case(name)) {
        _ if rest.size() > 0 && !has_query => None,
        None if has_query => Some(Value::variable(format!("query:{name}"))),
        found => Some(Value::text(found.unwrap_or_default().1)),
    }
}
