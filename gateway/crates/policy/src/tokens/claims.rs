//! What a token says (RFC 7519, section 4).

use std::time::{SystemTime, UNIX_EPOCH};

use evenkeel_config::Jwt;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::tokens::fault::TokenFault;

/// Members of objects that are nested deeper than this have no name of their own.
const MAX_NESTING: usize = 4;

/// The claims that say where and when a token is valid. A token that repeats one of them is malformed.
#[derive(Clone, Default, Deserialize)]
pub struct Validity {
    iss: Option<String>,
    aud: Option<Audience>,
    /// Seconds since 1970, which may have a fraction.
    exp: Option<f64>,
    nbf: Option<f64>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Several(Vec<String>),
}

impl Validity {
    pub fn check(&self, jwt: &Jwt, now: SystemTime) -> Result<(), TokenFault> {
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let leeway = jwt.leeway.as_secs_f64();
        if now >= self.exp.ok_or(TokenFault::NoExpiry)? + leeway {
            return Err(TokenFault::Expired);
        }
        if self.nbf.is_some_and(|start| now < start - leeway) {
            return Err(TokenFault::NotYetValid);
        }
        if !jwt.issuer.is_empty() && !self.iss.as_ref().is_some_and(|own| jwt.issuer.contains(own))
        {
            return Err(TokenFault::Issuer);
        }
        // A recipient that `aud` does not name must refuse the token, even if it has no name of its own.
        let (named, accepted) = (self.audiences(), jwt.audiences());
        let is_for_route = named.iter().any(|own| accepted.contains(own))
            || (named.is_empty() && accepted.is_empty());
        if is_for_route { Ok(()) } else { Err(TokenFault::Audience) }
    }

    fn audiences(&self) -> &[String] {
        match &self.aud {
            Some(Audience::One(only)) => std::slice::from_ref(only),
            Some(Audience::Several(all)) => all,
            None => &[],
        }
    }
}

/// The claims of a token whose signature is valid, each as the text that a template gets.
#[derive(Default)]
pub struct Claims {
    pub(crate) validity: Validity,
    /// A member of an object is named as in `address.country`, and follows the claims that are less deep.
    texts: Vec<(Box<str>, Box<str>)>,
}

impl Claims {
    pub(crate) fn new(validity: Validity, payload: &Map<String, Value>) -> Self {
        let mut claims = Self { validity, texts: Vec::with_capacity(payload.len()) };
        claims.add_members("", payload, 0);
        claims
    }

    /// Claims that only say their own names, for `explain`.
    pub(crate) fn placeholders<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let texts = names.map(|name| (name.into(), format!("(claim:{name})").into())).collect();
        Self { texts, ..Self::default() }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.texts.iter().find(|(own, _)| **own == *name).map(|(_, text)| &**text)
    }

    /// About how much memory the claims take.
    pub(crate) fn bytes(&self) -> usize {
        const PER_STRING: usize = 32;
        let texts = self.texts.iter().flat_map(|(name, text)| [&**name, &**text]);
        let validity =
            self.validity.iss.iter().chain(self.validity.audiences()).map(String::as_str);
        size_of::<Self>() + texts.chain(validity).map(|text| PER_STRING + text.len()).sum::<usize>()
    }

    fn add_members(&mut self, prefix: &str, object: &Map<String, Value>, depth: usize) {
        for (name, value) in object {
            self.texts.push((format!("{prefix}{name}").into(), text_of(value).into()));
        }
        for (name, value) in object.iter().filter(|_| depth < MAX_NESTING) {
            if let Value::Object(inner) = value {
                self.add_members(&format!("{prefix}{name}."), inner, depth + 1);
            }
        }
    }
}

/// A list is joined by commas, and an object stays JSON.
fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => with_visible_ends(text),
        Value::Array(items) if items.iter().all(|item| !item.is_object() && !item.is_array()) => {
            let items: Vec<_> =
                items.iter().map(|item| text_of(item).replace(',', "%2C")).collect();
            items.join(",")
        }
        other => other.to_string(),
    }
}

/// Percent-encodes white space at either end. HTTP would drop it, and so make ` admin` into `admin`.
fn with_visible_ends(text: &str) -> String {
    let encoded =
        |space: &str| space.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>();
    let (start, rest) = text.split_at(text.len() - text.trim_ascii_start().len());
    let (middle, end) = rest.split_at(rest.trim_ascii_end().len());
    encoded(start) + middle + &encoded(end)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_claim_has_one_text() {
        let payload = json!({
            "sub": " admin\t", "id": 9007199254740993u64, "ok": true, "gone": null,
            "groups": ["a", "b,admin", 3], "rights": [{"a": 1}],
            "realm": {"roles": ["x", "y"], "name": "inner"}, "realm.name": "outer",
            "https://a.test/tenant": "é",
        });
        let claims = Claims::new(Validity::default(), payload.as_object().unwrap());
        for (name, text) in [
            ("sub", "%20admin%09"),
            ("id", "9007199254740993"),
            ("ok", "true"),
            ("gone", ""),
            ("groups", "a,b%2Cadmin,3"),
            ("rights", r#"[{"a":1}]"#),
            ("realm.roles", "x,y"),
            ("realm.name", "outer"),
            ("https://a.test/tenant", "é"),
        ] {
            assert_eq!(claims.get(name), Some(text));
        }
        assert_eq!(claims.get("SUB"), None);
    }
}
