//! What nginx does with a class of requests, in the gateway's terms.

use crate::model::compression::Compression;
use crate::model::requests::Matcher;
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::yaml::{Map, Yaml};

/// One route, but for its host and listeners.
#[derive(Clone)]
pub struct Rule<'a> {
    pub matcher: Matcher,
    pub handler: Handler<'a>,
}

#[derive(Clone)]
pub struct Handler<'a> {
    /// The `location` or `server` that answers.
    pub source: &'a Directive,
    /// They are looked for ahead of `action`.
    pub files: Option<Files>,
    pub action: Action,
    /// Only a backend's `X-Accel-Redirect` leads here.
    pub is_internal: bool,
    pub guards: Map,
    pub limits: Limits,
    pub response_headers: Vec<Map>,
    /// The blocks for refusals, if another location refuses than the one that answers.
    pub refusal_headers: Option<Vec<Map>>,
    pub error_pages: Map,
    pub compression: Compression,
}

/// The items of a route's `rate_limit` and `concurrency_limit`.
#[derive(Clone, Default)]
pub struct Limits {
    pub rate: Vec<Map>,
    pub concurrency: Vec<Map>,
}

#[derive(Clone)]
pub enum Action {
    Proxy(Proxy),
    Redirect {
        status: u16,
        location: Value,
    },
    Respond {
        status: u16,
        body: Option<(Value, String)>,
    },
    /// What is left when no file is found.
    NotFound,
    /// It does not carry over, and no other route may take its requests.
    Closed,
}

#[derive(Clone)]
pub struct Proxy {
    pub pool: String,
    pub target: NewTarget,
    pub request_headers: Map,
    /// The route's other keys.
    pub settings: Map,
}

/// What the backend is asked for. The texts are percent-encoded.
#[derive(Clone, PartialEq)]
pub enum NewTarget {
    Same,
    /// In place of the route's prefix.
    Prefix(String),
    /// With the request's query, unless it has a `?`.
    Whole(Value),
}

#[derive(Clone, Default)]
pub struct Files {
    pub root: String,
    /// In place of the route's prefix, for the request's own path.
    pub prefix: Option<String>,
    /// Decoded. Empty for the request's own.
    pub paths: Vec<Value>,
    pub index: Vec<String>,
    pub fallback: Option<Value>,
    pub precompressed: bool,
    pub follows_links: bool,
    pub response_headers: Vec<Map>,
}

impl<'a> Handler<'a> {
    pub fn new(source: &'a Directive, action: Action) -> Self {
        let (guards, error_pages) = Default::default();
        Self {
            source,
            files: None,
            is_internal: false,
            action,
            guards,
            limits: Limits::default(),
            response_headers: Vec::new(),
            refusal_headers: None,
            error_pages,
            compression: Compression::Off,
        }
    }
}

impl Action {
    /// Says why on `directive`, continuing "`DIRECTIVE` ...".
    pub fn closed(directive: &Directive, loss: Loss, why: &str) -> Self {
        directive.remark(loss, format!("{why}, so its requests get 503"));
        Self::Closed
    }
}

impl Rule<'_> {
    /// The matcher as it must be for the handler's rewrite, and the route's other keys.
    pub fn into_parts(self) -> (Matcher, Map) {
        let Self { mut matcher, handler } = self;
        let target = match (
            &handler.action,
            handler.files.as_ref().and_then(|files| files.prefix.clone()),
        ) {
            (_, Some(prefix)) => NewTarget::Prefix(prefix),
            (Action::Proxy(proxy), _) => proxy.target.clone(),
            _ => NewTarget::Same,
        };
        let rewrite = match target {
            NewTarget::Same => None,
            NewTarget::Prefix(prefix) => {
                if matcher.starts_with.is_empty() && !prefix.ends_with('/') {
                    matcher.starts_with = "/".into();
                }
                Some(Value::text(prefix).url_template())
            }
            NewTarget::Whole(target) => {
                if matcher.exact.is_none() && !target.has("path") && !target.has("uri") {
                    matcher.regex.get_or_insert_with(|| "^/".into());
                }
                Some(target.url_template())
            }
        };
        let files = handler.files.as_ref().map(|files| files.to_yaml(&handler));
        let route = Map::default()
            .with("internal", handler.is_internal.then_some(true))
            .with("files", files);
        let route = match handler.action {
            Action::Proxy(proxy) => (route.with("pool", proxy.pool).with("rewrite", rewrite))
                .with("request_headers", proxy.request_headers)
                .and(proxy.settings),
            other => route.and(answer(other, handler.source)).with("rewrite", rewrite),
        };
        let mut refusals = Map::default();
        if let Some(blocks) = handler.refusal_headers {
            refusals = refusals.always("refusal_headers", one_or_list(blocks));
        }
        let route = (route.and(handler.guards))
            .with("rate_limit", one_or_list(handler.limits.rate))
            .with("concurrency_limit", one_or_list(handler.limits.concurrency))
            .with("response_headers", one_or_list(handler.response_headers))
            .and(refusals)
            .with("error_pages", handler.error_pages)
            .with("compression", handler.compression.into_yaml());
        (matcher, route)
    }
}

fn answer(action: Action, source: &Directive) -> Map {
    let with_status = |status: u16| Map::default().with("status", u64::from(status));
    match action {
        Action::Redirect { status, location } => Map::default()
            .with("redirect", with_status(status).with("location", location.to_url_yaml())),
        Action::Respond { status, body } => {
            Map::default().with("respond", with_status(status).and(page(body)))
        }
        Action::Closed => {
            let comment = format!("closed: see the report on `{}`", source.title());
            Map::default().with("respond", Yaml::from(with_status(503)).commented(comment))
        }
        Action::NotFound | Action::Proxy(_) => Map::default(),
    }
}

/// A body and its type.
pub fn page(body: Option<(Value, String)>) -> Map {
    body.map_or_else(Map::default, |(body, kind)| {
        Map::default().with("body", body.to_yaml(kind != "text/plain")).with("content_type", kind)
    })
}

fn one_or_list(mut blocks: Vec<Map>) -> Yaml {
    if blocks.len() == 1 { blocks.remove(0).into() } else { blocks.into() }
}

impl Files {
    fn to_yaml(&self, handler: &Handler<'_>) -> Map {
        let path = |path: &Value| path.encoded().url_template();
        let mut paths: Vec<_> = self.paths.iter().map(path).collect();
        let is_rewritten =
            matches!(&handler.action, Action::Proxy(proxy) if proxy.target != NewTarget::Same);
        paths.extend((paths.is_empty() && is_rewritten).then(|| "{path}".into()));
        let mut files = Map::default().with("root", &*self.root).with("paths", paths);
        if self.index != ["index.html"] {
            files = files.always("index", self.index.clone());
        }
        files = files.with("fallback", self.fallback.as_ref().map(path));
        files = files.with("follow_links", self.follows_links.then_some(true));
        files = files.with("precompressed", self.precompressed.then_some(true));
        match self.response_headers == handler.response_headers {
            true => files,
            false => files.always("response_headers", one_or_list(self.response_headers.clone())),
        }
    }
}
