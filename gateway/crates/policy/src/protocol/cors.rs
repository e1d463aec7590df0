//! The CORS protocol (<https://fetch.spec.whatwg.org/#http-cors-protocol>): what a preflight asks, and which
//! fields answer a request.

use std::borrow::Cow;

use evenkeel_config::Cors;
use http::Method;

use crate::protocol::message::{Fields, OwnedFields, RequestHead, is_among, items};

const ALLOW_ORIGIN: &str = "Access-Control-Allow-Origin";
const ALLOW_CREDENTIALS: &str = "Access-Control-Allow-Credentials";
const ALLOW_METHODS: &str = "Access-Control-Allow-Methods";
const ALLOW_HEADERS: &str = "Access-Control-Allow-Headers";
const EXPOSE_HEADERS: &str = "Access-Control-Expose-Headers";
const MAX_AGE: &str = "Access-Control-Max-Age";
const PREFLIGHT_VARY: &[u8] =
    b"Origin, Access-Control-Request-Method, Access-Control-Request-Headers";

/// A page may use these methods without being allowed to.
const SAFELISTED_METHODS: [Method; 3] = [Method::GET, Method::HEAD, Method::POST];
/// A request may have these headers although its preflight has neither the header nor its name. They are the
/// safelisted ones, and the credentials that a browser adds.
const UNANNOUNCED_HEADERS: [&str; 7] = [
    "accept",
    "accept-language",
    "authorization",
    "content-language",
    "content-type",
    "cookie",
    "range",
];

/// A browser's question whether a page may send a request, which it announces by its method and its headers' names.
pub struct Preflight<'a> {
    origin: Cow<'a, [u8]>,
    pub method: Method,
    header_names: Cow<'a, [u8]>,
}

/// What `cors` adds to the answer to one request.
#[derive(Default)]
pub struct CorsFields {
    fields: OwnedFields,
    /// The answer must list `Origin` in `Vary`, which `fields` does not do.
    pub varies_by_origin: bool,
    /// Set for a preflight, which the gateway answers itself. The error says why it is refused.
    pub preflight: Option<Result<(), &'static str>>,
}

/// Whether a response's field is one of those that only `cors` may set on its route.
pub fn is_cors_field(name: &str) -> bool {
    is_among(
        name,
        &[ALLOW_ORIGIN, ALLOW_CREDENTIALS, ALLOW_METHODS, ALLOW_HEADERS, EXPOSE_HEADERS, MAX_AGE],
    )
}

impl<'a> Preflight<'a> {
    /// `None` for any other request, such as an OPTIONS that a page sends itself.
    pub fn of(request: &RequestHead<'a, impl Fields + ?Sized>) -> Option<Self> {
        let fields = (request.method == Method::OPTIONS).then_some(request.fields)?;
        Some(Self {
            origin: fields.joined("origin", ", ")?,
            method: Method::from_bytes(fields.value("access-control-request-method")?).ok()?,
            header_names: fields.joined("access-control-request-headers", ",").unwrap_or_default(),
        })
    }

    /// Whether the announced request may have a value for this header that the preflight does not show.
    pub fn hides_header(&self, name: &str) -> bool {
        is_among(name, &UNANNOUNCED_HEADERS)
            || items(&self.header_names).any(|own| own.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// Says why `cors` does not allow the announced request, if it does not.
    pub fn check(&self, cors: &Cors) -> Result<(), &'static str> {
        let is_listed = |name: &[u8]| {
            name.is_empty()
                || cors.headers.iter().any(|own| own.as_bytes().eq_ignore_ascii_case(name))
        };
        if !allows(cors, &self.origin) {
            Err("the preflight's origin is not in cors.origins")
        } else if !(SAFELISTED_METHODS.contains(&self.method)
            || cors.methods.iter().any(|own| own == "*" || own == self.method.as_str()))
        {
            Err("the preflight's method is not in cors.methods")
        } else if !(cors.headers.has_wildcard() || items(&self.header_names).all(is_listed)) {
            Err("the preflight names a header that is not in cors.headers")
        } else {
            Ok(())
        }
    }
}

impl CorsFields {
    /// The fields for any request but a preflight. Where they give the origin as `*`, they are the same for all
    /// requests, those without an `Origin` too, and so caches need no `Vary`.
    pub fn of_request(cors: &Cors, request: &(impl Fields + ?Sized)) -> Self {
        let mut own = Self { varies_by_origin: !cors.answers_with_wildcard(), ..Self::default() };
        let origin = request.joined("origin", ", ").unwrap_or_default();
        if cors.answers_with_wildcard() || (!origin.is_empty() && allows(cors, &origin)) {
            own.allow(cors, &origin);
            own.add(EXPOSE_HEADERS, cors.expose.as_str().as_bytes());
        }
        own
    }

    /// A `*` in the settings is answered with what was asked for. Sent as it is, it would not cover `Authorization`,
    /// nor anything in a request with credentials.
    pub fn of_preflight(cors: &Cors, preflight: &Preflight<'_>) -> Self {
        if let Err(why) = preflight.check(cors) {
            return Self::of_refused_preflight(why);
        }
        let mut own = Self { preflight: Some(Ok(())), ..Self::default() };
        own.allow(cors, &preflight.origin);
        let asked = preflight.method.as_str();
        let is_listed = cors.methods.iter().any(|method| method == asked);
        own.add(ALLOW_METHODS, if is_listed { cors.methods.as_str() } else { asked }.as_bytes());
        if cors.headers.has_wildcard() {
            own.add(ALLOW_HEADERS, &preflight.header_names);
        } else {
            own.add(ALLOW_HEADERS, cors.headers.as_str().as_bytes());
        }
        // Browsers read this only from the answer to the request itself, but the Gateway API asks for it here too.
        own.add(EXPOSE_HEADERS, cors.expose.as_str().as_bytes());
        if let Some(max_age) = cors.max_age {
            own.add(MAX_AGE, itoa::Buffer::new().format(max_age.as_secs()).as_bytes());
        }
        own.add("Vary", PREFLIGHT_VARY);
        own
    }

    pub fn of_refused_preflight(why: &'static str) -> Self {
        let mut own = Self { preflight: Some(Err(why)), ..Self::default() };
        own.add("Vary", PREFLIGHT_VARY);
        own
    }

    pub fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.fields.lines()
    }

    fn allow(&mut self, cors: &Cors, origin: &[u8]) {
        self.add(ALLOW_ORIGIN, if cors.answers_with_wildcard() { b"*" } else { origin });
        if cors.credentials {
            self.add(ALLOW_CREDENTIALS, b"true");
        }
    }

    /// Adds a field, unless its value is empty.
    fn add(&mut self, name: &str, value: &[u8]) {
        if !value.is_empty() {
            self.fields.add(name, value);
        }
    }
}

fn allows(cors: &Cors, origin: &[u8]) -> bool {
    cors.origins.iter().any(|pattern| pattern.matches(origin))
}
