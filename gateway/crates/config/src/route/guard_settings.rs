//! What a route may ask of a client before it acts: `basic_auth` and `auth`.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::route::header_edits::{FieldName, HeaderEdits};
use crate::route::htpasswd::Users;
use crate::values::from_text;
use crate::values::template::{PathTemplate, Template};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Auth {
    /// The pool that is asked about each request. Only a 2xx lets the request pass.
    #[schemars(example = &"sso")]
    pub pool: String,
    /// What to ask it for, with GET.
    pub path: PathTemplate,
    /// Headers of its answer to pass to the backend. A client's own are always dropped.
    #[serde(default)]
    pub copy_headers: Vec<FieldName>,
    /// Pass its Set-Cookie headers to the client.
    #[serde(default = "yes")]
    pub copy_cookies: bool,
    /// Pass the body of its 401, 403 or 429 to the client.
    #[serde(default = "yes")]
    pub copy_body: bool,
    /// Where to redirect a client after a 401. Default: the client gets the 401.
    #[serde(default, deserialize_with = "Template::url")]
    pub sign_in: Option<Template>,
    /// Edits to what it gets.
    #[serde(default)]
    pub request_headers: HeaderEdits,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct BasicAuth {
    /// An htpasswd file, with hashes in bcrypt, apr1, SHA-256, SHA-512 or SHA-1.
    #[schemars(example = &"htpasswd")]
    pub file: PathBuf,
    /// What a browser may show when it asks for the password.
    #[serde(default = "default_realm", deserialize_with = "realm")]
    pub realm: String,
    #[serde(skip)]
    pub users: Arc<Users>,
}

fn default_realm() -> String {
    "Restricted".into()
}

fn realm<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    from_text(deserializer, |text| {
        match text.contains(|c: char| c.is_control() || "\"\\".contains(c)) {
            true => Err("may hold no quote, backslash or control character".into()),
            false => Ok(text.to_owned()),
        }
    })
}
