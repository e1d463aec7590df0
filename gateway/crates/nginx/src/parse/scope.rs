//! nginx's inheritance: the innermost block that has a directive hides all those around it.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;

use crate::parse::directive::Directive;

/// A block and those around it, the outermost first. Each is indexed by name, so that a look-up
/// costs the same under a list of ten thousand `deny`s.
#[derive(Clone)]
pub struct Scope<'a>(Vec<Rc<HashMap<&'a str, Vec<&'a Directive>>>>);

impl<'a> Scope<'a> {
    pub fn new(http: &'a [Directive]) -> Self {
        Self(Vec::new()).enter(http)
    }

    pub fn enter(&self, block: &'a [Directive]) -> Self {
        let mut level = HashMap::<_, Vec<_>>::new();
        for directive in block.iter().filter(|directive| !directive.is_block()) {
            level.entry(&*directive.name).or_default().push(directive);
        }
        Self(self.0.iter().cloned().chain([Rc::new(level)]).collect())
    }

    /// The directives called `name` that are in force.
    pub fn peek(&self, name: &str) -> &[&'a Directive] {
        self.peek_hidden_by(name, name)
    }

    /// The same, for one that an inner `rival` hides too, as `allow` hides `deny`.
    pub fn peek_hidden_by(&self, name: &str, rival: &str) -> &[&'a Directive] {
        let mut levels = self.0.iter().rev();
        let level = levels.find(|level| level.contains_key(name) || level.contains_key(rival));
        level.and_then(|level| level.get(name)).map_or(&[], Vec::as_slice)
    }

    /// Like [`Self::peek`], but marks them as read, and those that they hide.
    pub fn all(&self, name: &str) -> Vec<&'a Directive> {
        for directive in self.0.iter().filter_map(|level| level.get(name)).flatten() {
            directive.read();
        }
        self.peek(name).to_vec()
    }

    pub fn one(&self, name: &str) -> Option<&'a Directive> {
        self.all(name).pop()
    }

    /// Marks `name` as read if it has `value`, which is what the gateway always does.
    pub fn accept(&self, name: &str, value: &str) {
        for directive in self.peek(name).iter().filter(|directive| directive.first() == value) {
            directive.read();
        }
    }

    pub fn is_on_by_default(&self, name: &str) -> Result<bool> {
        Ok(self.peek(name).is_empty() || self.is_on(name)?)
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        let Some(flag) = self.one(name) else { return Ok(false) };
        match &*flag.only()?.to_ascii_lowercase() {
            "on" => Ok(true),
            "off" => Ok(false),
            _ => Err(flag.invalid("takes `on` or `off`")),
        }
    }
}
