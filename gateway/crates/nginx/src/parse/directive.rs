//! One directive, and what the import has made of it.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::rc::Rc;

use anyhow::{Result, anyhow};

pub struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub block: Option<Vec<Directive>>,
    file: Rc<str>,
    line: usize,
    is_read: Cell<bool>,
    is_passed_over: Cell<bool>,
    remarks: RefCell<BTreeSet<(Loss, String)>>,
}

/// From the least serious.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// It tunes nginx's own workings.
    Unneeded,
    Changed,
    Dropped,
    /// It is dropped, and nothing is known of what it does.
    Unknown,
    /// Some requests go elsewhere, or get another status, than in nginx.
    Routing,
    /// It kept requests from a backend.
    Access,
}

impl Directive {
    pub fn new(name: String, args: Vec<String>, file: Rc<str>, line: usize) -> Self {
        let (is_read, is_passed_over, remarks) = Default::default();
        Self { name, args, block: None, file, line, is_read, is_passed_over, remarks }
    }

    pub fn is_block(&self) -> bool {
        self.block.is_some()
    }

    pub fn children(&self) -> &[Self] {
        self.block.as_deref().unwrap_or_default()
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children().iter().find(|child| child.name == name)
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    pub fn words(&self) -> Vec<&str> {
        self.args.iter().map(String::as_str).collect()
    }

    /// The first argument, or nothing.
    pub fn first(&self) -> &str {
        self.args.first().map_or("", String::as_str)
    }

    pub fn only(&self) -> Result<&str> {
        match &self.args[..] {
            [only] => Ok(only),
            _ => Err(self.invalid("takes one argument; is a `;` missing?")),
        }
    }

    /// Marks it as carried over, except for any remarks. A block's children answer for themselves.
    pub fn read(&self) -> &Self {
        self.is_read.set(true);
        self
    }

    pub fn is_read(&self) -> bool {
        self.is_read.get()
    }

    /// Notes that some requests leave its block before nginx would apply it.
    pub fn pass_over(&self) {
        self.is_passed_over.set(true);
    }

    pub fn is_passed_over(&self) -> bool {
        self.is_passed_over.get()
    }

    /// `text` continues a sentence that starts with the directive, and must not quote values that
    /// could be secret. A remark that is made twice is listed once.
    pub fn remark(&self, loss: Loss, text: impl Display) {
        self.remarks.borrow_mut().insert((loss, text.to_string()));
    }

    pub fn remarks(&self) -> Ref<'_, BTreeSet<(Loss, String)>> {
        self.remarks.borrow()
    }

    /// For what nginx would refuse too.
    pub fn invalid(&self, why: impl Display) -> anyhow::Error {
        anyhow!("{}: `{}` {why}", self.position(), self.title())
    }

    pub fn position(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    /// The name, with only such arguments as tell it from its like and cannot be secret.
    pub fn title(&self) -> String {
        let count = match &*self.name {
            "location" => 2,
            "include" | "upstream" | "listen" | "server" | "add_header" | "proxy_set_header"
            | "grpc_set_header" => 1,
            "return" if self.first().parse::<u16>().is_ok() => 1,
            _ => 0,
        };
        let words = std::iter::once(&self.name).chain(self.args.iter().take(count));
        printable(&words.map(String::as_str).collect::<Vec<_>>().join(" "))
    }
}

/// A user's text, made fit for one line of a message.
pub fn printable(text: &str) -> String {
    text.chars().take(160).map(|c| if c.is_control() { '?' } else { c }).collect()
}
