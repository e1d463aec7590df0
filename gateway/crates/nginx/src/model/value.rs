//! A text that is partly known only once a request comes.

use evenkeel_config::Template;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::yaml::{Map, Yaml};

const IN_URL: &AsciiSet = &CONTROLS.add(b' ');
const IN_PATH: &AsciiSet = &IN_URL.add(b'%').add(b'?').add(b'#').add(b'*').add(b'{').add(b'}');

/// No two texts are adjacent, and none is empty.
#[derive(Clone, Default, PartialEq)]
pub struct Value(Vec<Piece>);

#[derive(Clone, PartialEq)]
enum Piece {
    Text(String),
    /// By its name in the gateway's templates.
    Variable(String),
}

/// nginx holds paths decoded, and the gateway as a client sends them.
pub fn encoded_path(decoded: &str) -> String {
    utf8_percent_encode(decoded, IN_PATH).to_string()
}

/// The importer numbers the groups of a route's regex, and names all others `g` and a number.
fn is_group(name: &str) -> bool {
    name.trim_start_matches('g').starts_with(|c: char| c.is_ascii_digit())
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self::default().and(&Self(vec![Piece::Text(text.into())]))
    }

    pub fn variable(name: impl Into<String>) -> Self {
        Self(vec![Piece::Variable(name.into())])
    }

    pub fn and(mut self, other: &Self) -> Self {
        for piece in &other.0 {
            match (self.0.last_mut(), piece) {
                (_, Piece::Text(text)) if text.is_empty() => {}
                (Some(Piece::Text(last)), Piece::Text(text)) => last.push_str(text),
                _ => self.0.push(piece.clone()),
            }
        }
        self
    }

    pub fn is(&self, variable: &str) -> bool {
        matches!(&self.0[..], [Piece::Variable(name)] if name == variable)
    }

    pub fn has(&self, variable: &str) -> bool {
        self.variables().any(|name| name == variable)
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| {
            if let Piece::Variable(name) = piece { Some(&**name) } else { None }
        })
    }

    /// Roughly, in bytes.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(Piece::Text(text) | Piece::Variable(text))| text.len()).sum()
    }

    /// `None` if it has a variable.
    pub fn as_text(&self) -> Option<&str> {
        (self.variables().count() == 0).then(|| self.head())
    }

    /// The text before its first variable.
    pub fn head(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { "" }
    }

    /// Without that many bytes of its head.
    pub fn skip(&self, bytes: usize) -> Self {
        let rest = &self.0[usize::from(!self.head().is_empty())..];
        Self::text(&self.head()[bytes..]).and(&Self(rest.to_vec()))
    }

    pub fn strip_prefix(&self, prefix: &Self) -> Option<Self> {
        let Some((last, earlier)) = prefix.0.split_last() else { return Some(self.clone()) };
        let rest = Self(self.0.strip_prefix(earlier)?.to_vec());
        match last {
            Piece::Text(text) => rest.head().starts_with(text).then(|| rest.skip(text.len())),
            variable => Some(Self(rest.0.strip_prefix(std::slice::from_ref(variable))?.to_vec())),
        }
    }

    /// Without a final slash, if its text has one.
    pub fn without_slash(&self) -> Option<Self> {
        let (Piece::Text(last), earlier) = self.0.split_last()? else { return None };
        Some(Self(earlier.to_vec()).and(&Self::text(last.strip_suffix('/')?)))
    }

    /// With the variables that `known` has filled in.
    pub fn with(&self, known: impl Fn(&str) -> Option<String>) -> Self {
        self.0.iter().fold(Self::default(), |all, piece| match piece {
            Piece::Variable(name) => all.and(&known(name).map_or(Self::variable(name), Self::text)),
            text => all.and(&Self(vec![text.clone()])),
        })
    }

    /// For one whose text is a decoded path.
    pub fn encoded(&self) -> Self {
        let encode = |piece: &Piece| match piece {
            Piece::Text(text) => Piece::Text(encoded_path(text)),
            variable => variable.clone(),
        };
        Self(self.0.iter().map(encode).collect())
    }

    /// Whether the gateway decodes it before a condition looks at it.
    pub fn is_made_of_path(&self) -> bool {
        self.variables().all(|name| name == "path" || is_group(name))
    }

    /// nginx escapes nothing, so a variable is marked raw wherever the gateway would.
    fn template(&self, is_raw: impl Fn(&str, &str) -> bool) -> String {
        let (mut template, mut open) = (String::new(), 0);
        for piece in &self.0 {
            match piece {
                Piece::Variable(name) => {
                    let mark = if is_raw(&template, name) { "|raw" } else { "" };
                    template += &format!("{{{name}{mark}}}");
                }
                Piece::Text(text) => text.chars().for_each(|c| {
                    let is_doubled = c == '{' || c == '}' && open > 0;
                    open += i32::from(is_doubled) * if c == '{' { 1 } else { -1 };
                    template.extend([c].repeat(1 + usize::from(is_doubled)));
                }),
            }
        }
        template
    }

    pub fn text_template(&self) -> String {
        self.template(|_, _| false)
    }

    pub fn url_template(&self) -> String {
        let template = self.template(|before, name| match name {
            "scheme" | "port" => false,
            "query" => !before.ends_with(['?', '&']),
            _ if before.contains('?') => true,
            "uri" | "path" | "host" => false,
            _ => !is_group(name) || !before.starts_with('/'),
        });
        utf8_percent_encode(&template, IN_URL).to_string()
    }

    /// Whether the configuration takes it, with its limit on variables.
    pub fn is_template(&self) -> bool {
        Template::parse(&self.text_template()).is_ok()
    }

    /// For a header, or with `is_body`, for a body of any type.
    pub fn to_yaml(&self, is_body: bool) -> Yaml {
        self.as_text().map_or_else(|| marked(self.template(|_, _| is_body)), Yaml::from)
    }

    pub fn to_url_yaml(&self) -> Yaml {
        let plain = |text| utf8_percent_encode(text, IN_URL).to_string().into();
        self.as_text().map_or_else(|| marked(self.url_template()), plain)
    }
}

fn marked(template: String) -> Yaml {
    Map::default().with("template", template).into()
}

#[cfg(test)]
mod tests {
    use evenkeel_config::Part;

    use super::*;

    proptest::proptest! {
        #[test]
        fn braces_in_text_stay_text(before in "[{}a]{1,6}", after in "[{}a]{1,6}") {
            let value = Value::text(&before).and(&Value::variable("uri")).and(&Value::text(&after));
            let Template(parts) = Template::parse(&value.text_template()).unwrap();
            proptest::prop_assert_eq!(parts.len(), 3);
            proptest::prop_assert_eq!([&parts[0], &parts[2]], [&Part::Literal(before), &Part::Literal(after)]);
        }
    }
}
