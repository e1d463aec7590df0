//! `access_log.fields`: the operator's own fields in each line of the access log.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::advice::for_joined_key;
use crate::values::from_text;
use crate::values::shapes::{TextOrMap, Verbatim};
use crate::values::template::{Marked, Template, Variable};

const MAX_FIELDS: usize = 32;
const MAX_NAME_BYTES: usize = 64;
const MAX_TEMPLATE_BYTES: usize = 1_024;

/// The fields that a line may have without being asked. A second field of one of these names would make
/// readers of the log disagree about its value.
const BUILT_IN: [&str; 21] = [
    "time",
    "client",
    "request_id",
    "method",
    "host",
    "path",
    "protocol",
    "status",
    "grpc_status",
    "bytes_received",
    "bytes_sent",
    "seconds",
    "referer",
    "user_agent",
    "route",
    "pool",
    "attempts",
    "error",
    "cache",
    "client_subject",
    "trace_id",
];

/// The fields to add to each line. A clone is cheap, so a request can keep the fields that it began with.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(with = "BTreeMap<String, LogTemplate>", description = "")]
pub struct LogFields(Arc<Parsed>);

#[derive(Debug, Default, PartialEq)]
struct Parsed {
    templates: Vec<(String, Template)>,
    variables: Vec<Variable>,
}

impl LogFields {
    /// Each field's name and template, in the order of the names. No name needs escaping in any format.
    pub fn templates(&self) -> &[(String, Template)] {
        &self.0.templates
    }

    /// The variables that the templates name, each once.
    pub fn variables(&self) -> &[Variable] {
        &self.0.variables
    }
}

impl<'de> Deserialize<'de> for LogFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = BTreeMap::<LogFieldName, LogTemplate>::deserialize(deserializer)?;
        if fields.len() > MAX_FIELDS {
            return Err(D::Error::custom(format!("exceeds the limit of {MAX_FIELDS} fields")));
        }
        let mut parsed = Parsed::default();
        for (LogFieldName(name), LogTemplate(template)) in fields {
            for variable in template.variables() {
                if !parsed.variables.contains(variable) {
                    parsed.variables.push(variable.clone());
                }
            }
            parsed.templates.push((name, template));
        }
        Ok(Self(Arc::new(parsed)))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LogFieldName(String);

impl<'de> Deserialize<'de> for LogFieldName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |name| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
                return Err(for_joined_key(name).unwrap_or_else(|| {
                    format!(
                        "a field's name is up to {MAX_NAME_BYTES} ASCII letters, digits, `_`, `-` and `.`"
                    )
                }));
            }
            if BUILT_IN.iter().any(|own| own.eq_ignore_ascii_case(name)) {
                return Err(format!("the log has its own field `{name}`; choose another name"));
            }
            Ok(Self(name.into()))
        })
    }
}

/// Text with variables in braces, such as `"{header:x-tenant}"`.
#[derive(JsonSchema)]
#[schemars(with = "TextOrMap<Verbatim, Marked>", example = &"{header:x-tenant}")]
struct LogTemplate(Template);

/// A field is nearly always a template, so it needs no `template:`.
impl<'de> Deserialize<'de> for LogTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match TextOrMap::<Verbatim, BTreeMap<String, Option<Verbatim>>>::deserialize(
            deserializer,
        )? {
            TextOrMap::Text(text) => text,
            // YAML reads a variable without quotes as a mapping.
            TextOrMap::Map(mut keys) => {
                let only = keys.pop_first().filter(|_| keys.is_empty());
                let marked = only.filter(|(key, _)| key.eq_ignore_ascii_case("template"));
                marked.and_then(|(_, text)| text).ok_or_else(|| {
                    D::Error::custom(r#"put the template in quotes, as in "{header:x-tenant}""#)
                })?
            }
        };
        Self::parse(&text.0).map_err(D::Error::custom)
    }
}

impl LogTemplate {
    fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEMPLATE_BYTES {
            return Err(format!("exceeds the limit of {MAX_TEMPLATE_BYTES} bytes"));
        }
        let template = Template::parse(text)?.trimmed();
        if let Some(Variable::Group(name)) =
            template.variables().find(|variable| matches!(variable, Variable::Group(_)))
        {
            return Err(Variable::unknown_outside_route(name));
        }
        Ok(Self(template))
    }
}
