//! YAML for people to read and edit: short values on one line, and comments, which `serde_yaml`
//! cannot write.

use std::collections::HashSet;

const WIDTH: usize = 120;
const KEYWORDS: [&str; 7] = ["null", "true", "false", "yes", "no", "on", "off"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Yaml {
    /// As it is printed.
    Scalar(String),
    List(Vec<Yaml>),
    Map(Map),
    /// The comment is one line. It goes above a list's item, and else after the value or key.
    Commented(Box<Yaml>, String),
    /// A list or a map with the name of its anchor. It may only be the item of a list.
    Anchored(Box<Yaml>, String),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Map(Vec<(String, Yaml)>);

impl Map {
    /// The key whose value, a map, gives the keys that this map lacks.
    pub const MERGE: &str = "<<";

    /// Leaves the key out if the value is `None` or empty.
    pub fn with(self, key: &str, value: impl Into<Yaml>) -> Self {
        match value.into() {
            Yaml::List(items) if items.is_empty() => self,
            Yaml::Map(map) if map.is_empty() => self,
            value => self.always(key, value),
        }
    }

    pub fn always(mut self, key: &str, value: impl Into<Yaml>) -> Self {
        self.0.push((key.to_owned(), value.into()));
        self
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn filtered(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(key, _)| is_kept(key)).cloned().collect())
    }

    pub fn fields_mut(&mut self) -> impl Iterator<Item = (&str, &mut Yaml)> {
        self.0.iter_mut().map(|(key, value)| (&**key, value))
    }

    pub fn get(&self, key: &str) -> Option<&Yaml> {
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    /// Without the key `unwanted` in whatever lies `depth` lists or maps below this one.
    pub fn without(&self, unwanted: &str, depth: usize) -> Self {
        let fields = self.0.iter().filter_map(|(key, value)| match depth.checked_sub(1) {
            Some(below) => Some((key.clone(), value.without(unwanted, below))),
            None => (key != unwanted).then(|| (key.clone(), value.clone())),
        });
        Self(fields.collect())
    }

    /// Removes each field that `other` has with the same value, at any depth, and the maps that this empties.
    pub fn subtract(&mut self, other: &Self) {
        self.0.retain_mut(|(key, value)| match (value, other.get(key)) {
            (Yaml::Map(own), Some(Yaml::Map(theirs))) => {
                own.subtract(theirs);
                !own.is_empty()
            }
            (value, theirs) => Some(&*value) != theirs,
        });
    }

    pub fn to_document(&self) -> String {
        let sections = self.0.iter().map(|(key, value)| field(key, value, 0));
        sections.collect::<Vec<_>>().join("\n")
    }
}

impl Yaml {
    pub fn commented(self, comment: impl Into<String>) -> Self {
        Self::Commented(Box::new(self), comment.into())
    }

    pub fn anchored(self, name: String) -> Self {
        Self::Anchored(Box::new(self), name)
    }

    pub fn alias(name: &str) -> Self {
        Self::Scalar(format!("*{name}"))
    }

    /// Whether it is a list or a map that takes at least so many `bytes`.
    pub fn is_collection_of(&self, bytes: usize) -> bool {
        matches!(self, Self::List(_) | Self::Map(_))
            && self.on_one_line().is_some_and(|line| line.len() >= bytes)
    }

    pub fn as_map_mut(&mut self) -> Option<&mut Map> {
        match self {
            Self::Map(map) => Some(map),
            Self::Commented(value, _) => value.as_map_mut(),
            Self::Scalar(_) | Self::List(_) | Self::Anchored(..) => None,
        }
    }

    /// Adds the value of every `key`, at any depth, to `found`.
    pub fn find_values_of<'a>(&'a self, key: &str, found: &mut HashSet<&'a Self>) {
        match self {
            Self::Map(Map(fields)) => fields.iter().for_each(|(own, value)| {
                found.extend((own == key).then_some(value));
                value.find_values_of(key, found);
            }),
            Self::Commented(value, _) => value.find_values_of(key, found),
            Self::Scalar(_) | Self::List(_) | Self::Anchored(..) => {}
        }
    }

    fn without(&self, unwanted: &str, depth: usize) -> Self {
        match self {
            Self::List(items) if depth > 0 => {
                Self::List(items.iter().map(|item| item.without(unwanted, depth - 1)).collect())
            }
            Self::Map(map) => Self::Map(map.without(unwanted, depth)),
            Self::Commented(value, _) => value.without(unwanted, depth),
            _ => self.clone(),
        }
    }

    /// `None` if it holds a comment.
    fn on_one_line(&self) -> Option<String> {
        let joined = |parts: Option<Vec<String>>| Some(parts?.join(", "));
        Some(match self {
            Self::Scalar(text) => text.clone(),
            Self::List(items) => {
                format!("[{}]", joined(items.iter().map(Self::on_one_line).collect())?)
            }
            Self::Map(Map(fields)) => {
                let fields = fields
                    .iter()
                    .map(|(key, value)| Some(format!("{}: {}", quoted(key), value.on_one_line()?)));
                format!("{{{}}}", joined(fields.collect())?)
            }
            Self::Commented(..) | Self::Anchored(..) => return None,
        })
    }

    fn lines(&self, indent: usize) -> String {
        match self {
            Self::Scalar(text) => format!("{:indent$}{text}\n", ""),
            Self::List(items) => items.iter().map(|value| item(value, indent)).collect(),
            Self::Map(map) => map.0.iter().map(|(key, value)| field(key, value, indent)).collect(),
            Self::Commented(value, _) | Self::Anchored(value, _) => value.lines(indent),
        }
    }

    /// Sections, and the listeners, routes and pools in them, always take a line a key.
    fn if_short(&self, indent: usize, taken: usize) -> Option<String> {
        let line = self.on_one_line()?;
        let is_atom = matches!(self, Self::Scalar(_)) || line == "{}" || line == "[]";
        (is_atom || indent > 2 && indent + taken + line.len() <= WIDTH).then_some(line)
    }
}

fn field(key: &str, value: &Yaml, indent: usize) -> String {
    let (value, comment) = match value {
        Yaml::Commented(value, comment) => (&**value, format!("   # {comment}")),
        _ => (value, String::new()),
    };
    let key = if key == Map::MERGE { key.into() } else { quoted(key) };
    match value.if_short(indent, key.len() + 2) {
        Some(line) => format!("{:indent$}{key}: {line}{comment}\n", ""),
        None => format!("{:indent$}{key}:{comment}\n{}", "", value.lines(indent + 2)),
    }
}

fn item(value: &Yaml, indent: usize) -> String {
    match (value, value.if_short(indent, 2)) {
        (Yaml::Commented(value, comment), _) => {
            format!("{:indent$}# {comment}\n{}", "", item(value, indent))
        }
        (Yaml::Anchored(value, name), _) => {
            format!("{:indent$}- &{name}\n{}", "", value.lines(indent + 2))
        }
        (_, Some(line)) => format!("{:indent$}- {line}\n", ""),
        (_, None) => format!("{:indent$}- {}", "", value.lines(indent + 2).trim_start()),
    }
}

/// Quotes what any YAML reader could take for something other than this text.
fn quoted(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/.-_:=".contains(c))
        && !text.ends_with(':')
        && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text))
        && !is_number(text);
    if is_plain {
        return text.to_owned();
    }
    if text.contains('\\') && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\u{2028}' | '\u{2029}' | '\u{feff}' => format!("\\u{:04x}", u32::from(c)),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// The parser is slow to start, so it is asked only about text that begins with a digit.
fn is_number(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && !serde_yaml::from_str::<serde_yaml::Value>(text).is_ok_and(|value| value.is_string())
}

impl From<&str> for Yaml {
    fn from(text: &str) -> Self {
        Self::Scalar(quoted(text))
    }
}

impl From<String> for Yaml {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<u64> for Yaml {
    fn from(number: u64) -> Self {
        Self::Scalar(number.to_string())
    }
}

impl From<bool> for Yaml {
    fn from(flag: bool) -> Self {
        Self::Scalar(flag.to_string())
    }
}

impl From<Map> for Yaml {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<T: Into<Self>> From<Vec<T>> for Yaml {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Self>> From<Option<T>> for Yaml {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::List(Vec::new()), Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(2_000))]

        #[test]
        fn text_stays_text(text in r#"(null|true|0x|1e|[01a:/.=_ ,#&*'"\\\t\n\u{85}é{}-]){0,5}"#) {
            let inner = Map::default().with("b", Map::default().with("c", vec![&*text]));
            let document = Map::default().with("a", inner).with("d", &*text).to_document();
            let read: serde_yaml::Value = serde_yaml::from_str(&document).unwrap();
            proptest::prop_assert_eq!(read["a"]["b"]["c"][0].as_str(), Some(&*text));
            proptest::prop_assert_eq!(read["d"].as_str(), Some(&*text));
        }
    }
}
