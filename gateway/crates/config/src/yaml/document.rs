//! YAML or JSON text as a tree with line numbers, within limits.
//!
//! Scalars stay text: the type that is wanted decides how one is read, so quotes change nothing.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};
use serde::Deserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::diagnostics::advice;
use crate::diagnostics::error::{ConfigError, Step, shorten};

/// The most that a configuration file, or an answer from a discovery source, may hold.
pub const MAX_DOCUMENT_BYTES: usize = 32 << 20;
/// The size with every alias written out, where a value counts as its text plus `NODE_BYTES`.
pub(crate) const MAX_EXPANDED_BYTES: usize = 64 << 20;
pub(crate) const NODE_BYTES: usize = 16;
const MAX_DEPTH: usize = 32;
/// The YAML parser may hold a whole bracketed list as tokens, at 400 bytes an item, before it gives
/// out the first.
const MAX_COMMAS_AND_BRACKETS: usize = 1_000_000;
/// Room for one Prometheus group with all of a pool's targets.
const MAX_COMMAS_IN_AN_ITEM: usize = 250_000;
const JSON_RULES: &str =
    "JSON is one whole value, with double quotes, no comments and no trailing commas";

#[derive(Clone)]
pub(crate) struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone)]
pub(crate) enum Value {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Field]>),
}

#[derive(Clone)]
pub(crate) struct Field {
    pub key: Rc<str>,
    pub line: usize,
    pub node: Node,
}

/// Reads at most one byte past the limit, which [`as_text`] then refuses.
pub fn read_document(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::new(format!("cannot be read: {error}")).in_file(path))?;
    Ok(bytes)
}

/// JSON is nearly a subset of YAML, but YAML lacks its escapes for characters beyond U+FFFF.
#[derive(Clone, Copy)]
pub enum Syntax {
    Yaml,
    Json,
}

/// `None` for a text that holds no value.
pub(crate) fn parse_if_any(text: &str, syntax: Syntax) -> Result<Option<Node>, ConfigError> {
    check_commas(text, MAX_COMMAS_AND_BRACKETS)?;
    match syntax {
        Syntax::Yaml => parse_yaml(text),
        Syntax::Json if text.trim().is_empty() => Ok(None),
        Syntax::Json => {
            serde_json::from_str(text).map(|json| Some(from_json(json))).map_err(not_json)
        }
    }
}

/// If `bytes` are a JSON list, gives `take` its items one at a time, and stops at the first error. The
/// whole tree would take up to 100 times the size of the text. Returns whether it is a list.
pub(crate) fn for_each_json_item(
    bytes: &[u8],
    mut take: impl FnMut(&Node) -> Result<(), ConfigError>,
) -> Result<bool, ConfigError> {
    let text = as_text(bytes)?;
    if !text.trim_start().starts_with('[') {
        return Ok(false);
    }
    let mut refusal = None;
    let items = Items(|item: &RawValue| {
        let taken = check_commas(item.get(), MAX_COMMAS_IN_AN_ITEM)
            .and_then(|()| serde_json::from_str(item.get()).map_err(not_json))
            .and_then(|json| take(&from_json(json)));
        taken.map_err(|error| refusal = Some(error))
    });
    let mut parser = serde_json::Deserializer::from_str(text);
    let parsed = parser.deserialize_seq(items).and_then(|()| parser.end());
    parsed.map(|()| true).map_err(|error| refusal.unwrap_or_else(|| not_json(error)))
}

/// As [`parse_if_any`], for what should be a list and is no JSON list. Junk costs no more memory than a
/// valid list.
pub(crate) fn parse_list(bytes: &[u8], syntax: Syntax) -> Result<Option<Node>, ConfigError> {
    let text = as_text(bytes)?;
    match (check_commas(text, MAX_COMMAS_IN_AN_ITEM), syntax) {
        (Ok(()), _) => parse_if_any(text, syntax),
        (Err(_), Syntax::Json) => Err(ConfigError::new("expected a list, which begins with `[`")),
        (Err(_), Syntax::Yaml) => {
            check_commas(text, MAX_COMMAS_AND_BRACKETS)?;
            let is_preamble = |line: &&str| {
                matches!(line.trim(), "" | "---") || line.trim_start().starts_with('#')
            };
            let start = text.split_inclusive('\n').take_while(is_preamble).map(str::len).sum();
            let (preamble, list) = text.split_at(start);
            let is_bracketed = list.trim_start().starts_with('[');
            check_bracketed_items(list, is_bracketed.into())?;
            // After `---` a bracketed list cannot be a key, so the parser gives out its items as it reads.
            parse_yaml(&[preamble, if is_bracketed { "--- " } else { "" }, list].concat())
        }
    }
}

/// Limits the commas and brackets of each bracketed value that is nested in `outer` brackets.
fn check_bracketed_items(text: &str, outer: usize) -> Result<(), ConfigError> {
    let (mut depth, mut start) = (0_usize, 0);
    for (at, bracket) in text.match_indices(['[', '{', ']', '}']) {
        if matches!(bracket, "[" | "{") {
            start = if depth == outer { at } else { start };
            depth += 1;
        } else {
            depth = depth.saturating_sub(1);
            if depth == outer {
                check_commas(&text[std::mem::replace(&mut start, at)..at], MAX_COMMAS_IN_AN_ITEM)?;
            }
        }
    }
    if depth > outer { check_commas(&text[start..], MAX_COMMAS_IN_AN_ITEM) } else { Ok(()) }
}

struct Items<F>(F);

impl<'de, F: FnMut(&RawValue) -> Result<(), ()>> Visitor<'de> for Items<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.0(item).map_err(|()| A::Error::custom("refused"))?;
        }
        Ok(())
    }
}

fn not_json(error: serde_json::Error) -> ConfigError {
    ConfigError::new(format!("not valid JSON: {error}; {JSON_RULES}"))
}

fn check_commas(text: &str, limit: usize) -> Result<(), ConfigError> {
    if text.bytes().filter(|byte| b",[{".contains(byte)).count() > limit {
        return Err(ConfigError::new(format!("exceeds the limit of {limit} commas and brackets")));
    }
    Ok(())
}

pub(crate) fn as_text(bytes: &[u8]) -> Result<&str, ConfigError> {
    if bytes.len() > MAX_DOCUMENT_BYTES {
        let limit = MAX_DOCUMENT_BYTES >> 20;
        return Err(ConfigError::new(format!("is larger than the limit of {limit} MiB")));
    }
    let text = std::str::from_utf8(bytes)
        .map_err(|error| ConfigError::new(format!("is not UTF-8 ({error}); save it as UTF-8")))?;
    // The YAML parser takes a NUL for the end of the text, which would drop the rest in silence.
    if text.contains('\0') {
        return Err(ConfigError::new("holds NUL bytes: it is damaged, or not saved as UTF-8"));
    }
    Ok(text.trim_start_matches('\u{feff}'))
}

/// The nodes have line 0, which stands for unknown.
pub(crate) fn from_json(json: serde_json::Value) -> Node {
    use serde_json::Value as Json;
    let field =
        |(key, json): (String, _)| Field { key: key.into(), line: 0, node: from_json(json) };
    let value = match json {
        Json::Null => Value::Null,
        Json::String(text) => Value::Text(text.into()),
        Json::Bool(_) | Json::Number(_) => Value::Text(json.to_string().into()),
        Json::Array(items) => Value::List(items.into_iter().map(from_json).collect()),
        Json::Object(fields) => Value::Map(fields.into_iter().map(field).collect()),
    };
    Node { line: 0, value }
}

fn parse_yaml(text: &str) -> Result<Option<Node>, ConfigError> {
    let mut builder =
        Builder { text, parser: Parser::new_from_str(text), anchors: HashMap::new(), size: 0 };
    let mut root = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => {
                let node = builder.node(event, line, 0)?;
                if !matches!(node.value, Value::Null) && root.replace(node).is_some() {
                    let message = "a second YAML document starts here; remove the `---`";
                    return Err(ConfigError::new(message).on_line(line));
                }
            }
        }
    }
}

impl Node {
    /// The field with this key, in any letter case.
    pub fn field(&self, key: &str) -> Option<&Field> {
        let Value::Map(fields) = &self.value else { return None };
        let exact = fields.iter().find(|field| *field.key == *key);
        exact.or_else(|| fields.iter().find(|field| field.key.eq_ignore_ascii_case(key)))
    }

    /// Gives `error` the line of the deepest part of its path that exists.
    pub fn locate(&self, error: ConfigError) -> ConfigError {
        let (mut node, mut line) = (self, self.line);
        for step in &error.path {
            let child = match (step, &node.value) {
                (Step::Key(key), _) => node.field(key).map(|field| (&field.node, field.line)),
                (Step::Index(index), Value::List(items)) => {
                    items.get(*index).map(|item| (item, item.line))
                }
                _ => None,
            };
            let Some(child) = child else { break };
            (node, line) = child;
        }
        error.on_line(line)
    }
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// Each anchored node with its expanded size.
    anchors: HashMap<usize, (Node, usize)>,
    size: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), ConfigError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(self.explain(&error)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn explain(&self, error: &ScanError) -> ConfigError {
        let line = error.marker().line();
        let text = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let fix = advice::for_syntax(self.text, text, error.info());
        ConfigError::new(format!("not valid YAML: {}; {fix}", error.info())).on_line(line)
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, ConfigError> {
        let fail = |message: String| ConfigError::new(message).on_line(line);
        if depth > MAX_DEPTH {
            return Err(fail(format!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        let size_before = self.size;
        self.size += NODE_BYTES;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => {
                self.size += text.len();
                let is_null = style == ScalarStyle::Plain
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (if is_null { Value::Null } else { Value::Text(text.into()) }, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            Event::Alias(anchor) => {
                let (node, size) = self
                    .anchors
                    .get(&anchor)
                    .ok_or_else(|| fail("an alias stands inside its own anchor".into()))?;
                self.size += size;
                (node.value.clone(), 0)
            }
            _ => return Err(fail("not valid YAML: a value is missing".into())),
        };
        if self.size > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            return Err(fail(format!(
                "with its aliases expanded, exceeds the limit of {limit} MiB"
            )));
        }
        let node = Node { line, value };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.size - size_before));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Value, ConfigError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items.into())),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, ConfigError> {
        let (mut fields, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let (event, line) = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            let fail = |message: String| ConfigError::new(message).on_line(line);
            let Value::Text(key) = self.node(event, line, depth + 1)?.value else {
                let message = "a key must be text; an IPv6 address needs quotes, as in \"[::1]:80\", \
                     and a {{ template }} must be filled in first";
                return Err(fail(message.into()));
            };
            let (event, value_line) = self.next()?;
            let node = self.node(event, value_line, depth + 1)?;
            if &*key == "<<" {
                merged.extend(fields_to_merge(&node).map_err(|error| error.on_line(line))?);
            } else if keys.insert(key.clone()) {
                fields.push(Field { key, line, node });
            } else {
                return Err(fail(format!(
                    "the key `{}` is given twice; keep one, or start a new item with `- `",
                    shorten(&key)
                )));
            }
        }
        fields.extend(merged.into_iter().filter(|field: &Field| keys.insert(field.key.clone())));
        Ok(Value::Map(fields.into()))
    }
}

/// The fields behind a merge key (<https://yaml.org/type/merge.html>), strongest first.
fn fields_to_merge(node: &Node) -> Result<Vec<Field>, ConfigError> {
    let sources = match &node.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(node),
    };
    let mut fields = Vec::new();
    for source in sources {
        let Value::Map(more) = &source.value else {
            return Err(ConfigError::new("`<<` merges a mapping or a list of mappings"));
        };
        fields.extend_from_slice(more);
    }
    Ok(fields)
}
