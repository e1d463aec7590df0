//! One item of `routes`, with a file for each of its larger keys and for the checks that span them.
//! This folder may use `values`, `yaml` and `diagnostics`, and the timeouts and retries of `pool`.

pub mod action;
mod attempt_limits;
pub mod buffer;
pub mod cache;
mod charset;
mod checks;
pub mod compression;
pub mod condition;
pub mod cors;
pub mod files;
pub mod guard_settings;
mod guards;
pub mod header_edits;
mod hosts;
pub mod htpasswd;
pub mod jwt;
pub mod key;
pub mod limits;
pub mod loader;
mod order;
pub mod page;
mod password_hash;
pub mod response_rewrites;
pub mod rollback;
pub mod share;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use self::action::{Action, Mirror, Redirect};
use self::attempt_limits::{RouteRetries, RouteTimeouts};
use self::buffer::RouteBuffer;
use self::cache::RouteCache;
use self::compression::CompressedTypes;
use self::condition::{Condition, MethodName, Subject};
use self::cors::Cors;
use self::files::Files;
use self::guard_settings::{Auth, BasicAuth};
use self::header_edits::{HeaderEdits, ResponseHeaders};
use self::jwt::Jwt;
use self::key::RouteKey;
use self::limits::{ConcurrencyLimit, RateLimit};
pub use self::order::PathMatch;
use self::page::{ErrorPages, Page};
use self::response_rewrites::{CookieRewrites, RedirectRewrites};
use self::rollback::Rollback;
use self::share::{Share, ShareEdits};
use crate::diagnostics::error::shorten;
use crate::values::forms::{Block, Size};
use crate::values::host_pattern::HostPattern;
use crate::values::networks::Networks;
use crate::values::pattern::Pattern;
use crate::values::shapes::Many;
use crate::values::template::{PathTemplate, Template};
use crate::values::{Name, from_text};

/// Which requests to match, and what to do with them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("anyOf" = [
    {"required": ["pool"]}, {"required": ["split"]}, {"required": ["redirect"]},
    {"required": ["respond"]}, {"required": ["files"]},
]))]
pub struct RouteConfig {
    /// The `route` label of metrics, and a field of the log. Routes may share one.
    pub name: Option<Name>,
    /// The names of the listeners that it is served on. Default: all.
    #[serde(with = "Block::<Vec<Name>>")]
    pub listeners: Option<Vec<Name>>,
    /// A name, or `"*.example.com"` for every name under a domain, or a list of these. Default: any.
    #[serde(rename = "host", with = "Block::<Many<HostPattern>>")]
    hosts: Option<Many<HostPattern>>,
    /// A route that lists several hosts is loaded as one route for each.
    #[serde(skip)]
    pub host: HostPattern,
    /// In place of `host`: match any host, and be tried before the routes that name one.
    before_hosts: bool,
    /// A prefix by whole segments: `/v1` matches `/v1/users`, not `/v12`.
    #[serde(deserialize_with = "path_prefix")]
    #[schemars(default = "root", with = "String", extend(
        "pattern" = r"^/[^*?# ]*$",
        "patternErrorMessage" = "Expected a plain prefix that starts with /, with no * or query.",
    ))]
    pub path: String,
    /// In place of `path`: the whole path.
    #[serde(deserialize_with = "whole_path")]
    pub exact: Option<String>,
    /// In place of `path`: a prefix letter by letter, as in nginx. It may go with `regex`.
    #[serde(deserialize_with = "whole_path")]
    pub starts_with: Option<String>,
    /// In place of `path`: a regex that matches somewhere in the decoded path.
    #[serde(with = "Block::<Pattern>")]
    pub regex: Option<Pattern>,
    /// The literal text that `regex` is anchored on.
    #[serde(skip)]
    regex_start: String,
    /// Default: all. GET does not include HEAD.
    #[serde(with = "Block::<Vec<MethodName>>")]
    pub methods: Option<Vec<MethodName>>,
    /// Conditions on headers, by name.
    headers: BTreeMap<String, Condition>,
    /// Conditions on query parameters, by name.
    query: BTreeMap<String, Condition>,
    /// Conditions on cookies, by name.
    cookies: BTreeMap<String, Condition>,
    /// Conditions on templates, as in `{"{scheme}": http}`.
    when: Many<BTreeMap<String, Condition>>,
    /// What `headers`, `query`, `cookies` and `when` come to. All must hold.
    #[serde(skip)]
    pub conditions: Vec<(Subject, Condition)>,
    /// Among the routes of a host, a higher one is tried first.
    pub priority: i32,
    /// Serve only what a backend names in `X-Accel-Redirect`. A client that asks for it gets 404.
    pub internal: bool,
    /// `false` keeps this route's backends from reaching `internal` routes. Default: true.
    pub accel_redirect: Option<bool>,

    /// The name of the pool that serves these requests.
    pool: Option<String>,
    /// In place of `pool`: pools and their shares, as in `{stable: 95, canary: 5}`.
    #[serde(with = "Block::<BTreeMap<String, Share>>")]
    split: Option<BTreeMap<String, Share>>,
    /// The header edits of the pools in `split` that have any.
    #[serde(skip)]
    pub share_edits: Vec<ShareEdits>,
    /// Give the turns of a pool of `split` that has no usable backend to the others. Default: true.
    pub split_failover: Option<bool>,
    /// Give a pool's share of `split` to the pool named here, once it does clearly worse than that pool.
    #[serde(with = "Block::<Rollback>")]
    pub rollback: Option<Rollback>,
    /// `https` sends plain requests to TLS, those of more exact routes too. An origin or a `location` sends every request there.
    #[serde(with = "Block::<Redirect>")]
    redirect: Option<Redirect>,
    /// Serve plain requests, even under another route's `redirect: https`.
    pub allow_http: bool,
    /// Answer without a backend.
    #[serde(with = "Block::<Page>")]
    respond: Option<Page>,
    /// Serve files. A request for a missing one goes on to the route's other action.
    #[serde(with = "Block::<Box<Files>>")]
    pub files: Option<Box<Files>>,
    /// For plain requests, ahead of all else. It is the action too, if the route has no other.
    #[serde(skip)]
    pub https_redirect: Option<Redirect>,
    /// What `pool`, `split`, `redirect` and `respond` come to.
    #[serde(skip)]
    pub action: Action,

    /// Take `path` off the front before passing the request on.
    pub strip_prefix: bool,
    /// What replaces the matched prefix. After `regex`, the whole path, with `{1}` and `{2}`.
    pub rewrite: Option<PathTemplate>,
    /// In place of `rewrite`: what replaces the whole path, however the route matches. The query is kept.
    replace_path: Option<PathTemplate>,
    /// The template in `rewrite` was written as `replace_path`.
    #[serde(skip)]
    pub replaces_path: bool,
    /// `true` maps a backend's Location back through the Host and the prefix. Or a list of replacements.
    pub rewrite_redirects: RedirectRewrites,
    /// Changes to the Path, Domain and flags of the cookies that a backend sets.
    pub rewrite_cookies: Option<CookieRewrites>,
    /// Copy requests to another pool, or a list of such mirrors.
    #[serde(with = "Block::<Many<Mirror>>")]
    mirror: Option<Many<Mirror>>,
    /// Only these clients are served. Others get 403. Default: all.
    #[serde(with = "Block::<Networks>")]
    pub allow: Option<Networks>,
    /// These clients get 403, even if they are in `allow`.
    pub deny: Networks,
    /// Ask another service whether each request may pass.
    #[serde(with = "Block::<Box<Auth>>")]
    pub auth: Option<Box<Auth>>,
    /// Ask for a user and a password.
    #[serde(with = "Block::<BasicAuth>")]
    pub basic_auth: Option<BasicAuth>,
    /// Ask for a bearer token that a provider has signed.
    #[serde(with = "Block::<Box<Jwt>>")]
    pub jwt: Option<Box<Jwt>>,
    /// Let pages of other origins call this route from a browser.
    #[serde(with = "Block::<Box<Cors>>")]
    pub cors: Option<Box<Cors>>,
    /// Edits to what the backend gets.
    pub request_headers: HeaderEdits,
    /// Edits to what the client gets, or a list of such edits.
    pub response_headers: Many<ResponseHeaders>,
    /// In place of `response_headers`, for the 401, 403, 413 and 429 of guards and limits.
    pub refusal_headers: Option<Many<ResponseHeaders>>,
    /// Pages for the gateway's own errors, by status. They override the file's.
    pub error_pages: ErrorPages,
    /// Let `error_pages` replace a backend's errors too.
    pub intercept_errors: bool,
    /// A larger request body gets 413. 0 is no limit.
    #[serde(with = "Size::<0, { 1 << 50 }>")]
    pub max_body_size: u64,
    /// Read a request's body, but send the backend an empty one.
    pub discard_body: bool,
    /// Which bodies are held, so that slow clients do not keep backends busy.
    pub buffer: RouteBuffer,
    /// Limits on waiting for backends. Each key replaces the pool's.
    #[serde(with = "Block::<Box<RouteTimeouts>>")]
    pub timeouts: Option<Box<RouteTimeouts>>,
    /// Retries on other backends. Each key replaces the pool's.
    #[serde(with = "Block::<Box<RouteRetries>>")]
    pub retries: Option<Box<RouteRetries>>,
    /// Keep the responses that may be shared, and answer from them. `{}` follows the backend's Cache-Control.
    #[serde(with = "Block::<RouteCache>")]
    pub cache: Option<RouteCache>,
    /// A limit on requests a second at each gateway, past which they get 429, or a list of such limits.
    #[serde(with = "Block::<Many<RateLimit>>")]
    rate_limit: Option<Many<RateLimit>>,
    /// A limit on requests under way at each gateway, past which they get 429, or a list of such limits.
    #[serde(with = "Block::<Many<ConcurrencyLimit>>")]
    concurrency_limit: Option<Many<ConcurrencyLimit>>,
    /// `true` compresses text, JSON, XML, JavaScript, wasm and fonts with zstd, brotli or gzip. Or `{types: [...]}`.
    #[schemars(extend("default" = false))]
    pub compression: CompressedTypes,

    /// The included file that it is in, and its place in that file's `routes`. `None` if it is in no file.
    #[serde(skip)]
    pub(crate) position: Option<(Option<Arc<Path>>, usize)>,
    #[serde(skip)]
    identity: Arc<str>,
    /// With a list of hosts, the key of the one copy whose counts all the copies use.
    #[serde(skip)]
    key_of_list: Option<RouteKey>,
    /// It is a copy of the route before it, for another of that route's hosts.
    #[serde(skip)]
    pub(crate) is_for_further_host: bool,
}

/// A template in a route, and where it stands.
pub struct RouteTemplate<'a> {
    pub template: &'a Template,
    /// The route's key that it stands under.
    key: &'static str,
    /// The regex whose groups it may use, in place of those of the route's.
    own_regex: Option<&'a Pattern>,
    /// Whether it is the value of a response's header.
    is_of_response: bool,
}

impl RouteConfig {
    /// As in `routes[2]`, after the name of an included file. A route that is in no file goes by its name, or
    /// by what it matches.
    pub fn position(&self) -> String {
        match &self.position {
            Some((Some(file), index)) => format!("{}: routes[{index}]", file.display()),
            Some((None, index)) => format!("routes[{index}]"),
            None => match &self.name {
                Some(name) => format!("routes[{}]", name.0),
                None => format!("routes[{self}]"),
            },
        }
    }

    /// The key that `rewrite` was written as.
    pub(crate) fn rewrite_key(&self) -> &'static str {
        if self.replaces_path { "replace_path" } else { "rewrite" }
    }

    pub fn mirrors(&self) -> &[Mirror] {
        self.mirror.as_deref().unwrap_or_default()
    }

    /// Every pool that it uses, with the key that names it.
    pub fn pools(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let own = self.action.pools();
        let key = if own.len() == 1 { "pool" } else { "split" };
        (own.iter().map(move |(name, _)| (key, &**name)))
            .chain(self.auth.iter().map(|auth| ("auth", &*auth.pool)))
            .chain(self.mirrors().iter().map(|mirror| ("mirror", &*mirror.pool)))
    }

    /// Every template outside the conditions.
    pub fn templates(&self) -> Vec<RouteTemplate<'_>> {
        let mut all = Vec::new();
        let mut add = |key, template| {
            all.push(RouteTemplate { key, template, own_regex: None, is_of_response: false });
        };
        self.rewrite.iter().for_each(|path| add(self.rewrite_key(), &path.0));
        match &self.action {
            Action::Redirect(redirect) => {
                redirect.location.iter().for_each(|url| add("redirect", url))
            }
            Action::Respond(page) => page.body.iter().for_each(|body| add("respond", body)),
            Action::Proxy(_) => {}
        }
        self.request_headers.new_fields().for_each(|(_, value)| add("request_headers", value));
        for share in &self.share_edits {
            share.request_headers.new_fields().for_each(|(_, value)| add("split", value));
        }
        self.error_pages
            .values()
            .flat_map(|page| &page.body)
            .for_each(|body| add("error_pages", body));
        if let Some(files) = &self.files {
            files.paths.iter().chain(&files.fallback).for_each(|path| add("files", &path.0));
        }
        if let Some(auth) = &self.auth {
            let headers = auth.request_headers.new_fields().map(|(_, value)| value);
            headers.chain([&auth.path.0]).chain(&auth.sign_in).for_each(|text| add("auth", text));
        }
        self.rate_limits().iter().for_each(|limit| add("rate_limit", &limit.key.0));
        self.concurrency_limits().iter().for_each(|limit| add("concurrency_limit", &limit.key.0));
        for (key, rule) in self.replacements() {
            let own_regex = rule.regex.as_ref();
            for template in rule.from.iter().chain([&rule.to]) {
                all.push(RouteTemplate { key, template, own_regex, is_of_response: false });
            }
        }
        for (key, blocks) in self.response_header_blocks() {
            for (_, template) in blocks.iter().flat_map(|block| block.edits.new_fields()) {
                all.push(RouteTemplate { key, template, own_regex: None, is_of_response: true });
            }
        }
        all
    }

    /// Every list of edits to a response's headers, with the route's key that it stands under.
    fn response_header_blocks(&self) -> impl Iterator<Item = (&'static str, &[ResponseHeaders])> {
        let of_files = self.files.iter().flat_map(|files| &files.response_headers);
        [("response_headers", &self.response_headers[..])]
            .into_iter()
            .chain(self.share_edits.iter().map(|share| ("split", share.response_headers())))
            .chain(self.refusal_headers.iter().map(|blocks| ("refusal_headers", &blocks[..])))
            .chain(of_files.map(|blocks| ("files", &blocks[..])))
    }

    fn replacements(
        &self,
    ) -> impl Iterator<Item = (&'static str, &self::response_rewrites::Replacement)> {
        let cookies =
            self.rewrite_cookies.iter().flat_map(|rules| rules.path.iter().chain(&rules.domain));
        (self.rewrite_redirects.listed().iter().map(|rule| ("rewrite_redirects", rule)))
            .chain(cookies.map(|rule| ("rewrite_cookies", rule)))
    }

    /// All that it does, as `evenkeel check` shows it.
    pub fn outcome(&self) -> String {
        let upgrade = if self.https_redirect.is_some() && !self.action.is_only_for_plain() {
            "redirect to https, then "
        } else if self.internal {
            "internal: "
        } else {
            ""
        };
        let rollback = self.rollback.as_ref().map(|own| format!(", with rollback to {}", own.to));
        let edited: Vec<_> = self.share_edits.iter().map(|share| &*share.pool).collect();
        let edits =
            edited.first().map(|_| format!(", with header edits for {}", edited.join(" and ")));
        let extras: String = edits.into_iter().chain(rollback).collect();
        match &self.files {
            Some(files) if files.fallback.is_some() => {
                format!("{upgrade}files in {}", files.root.display())
            }
            Some(files) => {
                format!(
                    "{upgrade}files in {}, or else {}{extras}",
                    files.root.display(),
                    self.action
                )
            }
            None => format!("{upgrade}{}{extras}", self.action),
        }
    }
}

fn root() -> &'static str {
    "/"
}

/// Drops the final slash, so the root is empty.
fn path_prefix<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    from_text(deserializer, |text| Ok(checked_path(text)?.trim_end_matches('/').to_owned()))
}

fn whole_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    from_text(deserializer, |text| Ok(Some(checked_path(text)?.to_owned())))
}

fn checked_path(text: &str) -> Result<&str, String> {
    let fault = if text.starts_with(['~', '^', '=']) {
        "is not a path; write one such as /api, with no modifier, in `path` or `exact`, or else use `regex`"
    } else if !text.starts_with('/') {
        "must start with /"
    } else if text.contains('*') {
        "is a path, not a pattern; leave out the *, or use `regex`"
    } else if text.contains(['?', '#']) || text.contains(|c: char| !c.is_ascii_graphic()) {
        "may hold no query, and must be percent-encoded as a client would send it"
    } else {
        return Ok(text);
    };
    Err(format!("`{}` {fault}", shorten(text)))
}

/// What the route matches, as in `*.example.com/v1`. Conditions show without their values, which may be
/// secret.
impl fmt::Display for RouteConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.host)?;
        match (&self.exact, &self.starts_with) {
            (Some(exact), _) => write!(f, "{exact} exactly")?,
            (_, Some(start)) => write!(f, "{start}*")?,
            _ if self.regex.is_some() => {}
            _ => f.write_str(if self.path.is_empty() { "/" } else { &self.path })?,
        }
        self.regex.iter().try_for_each(|regex| write!(f, " ~ {regex}"))?;
        let mut list = |word, items: Vec<String>| match items.is_empty() {
            true => Ok(()),
            false => write!(f, " {word} {}", items.join(", ")),
        };
        list("for", self.methods.iter().flatten().map(|method| method.0.to_string()).collect())?;
        list("by", self.conditions.iter().map(|(subject, _)| subject.to_string()).collect())?;
        list("on", self.listeners.iter().flatten().map(|name| name.0.to_string()).collect())?;
        f.write_str(if self.before_hosts { " before hosts" } else { "" })
    }
}
