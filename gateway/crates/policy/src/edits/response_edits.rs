//! What turns a backend's response into the client's.

use evenkeel_config::{RalbSettings, ResponseHeaders};

use crate::diversion::carried::CarriedFields;
use crate::protocol::cors::{CorsFields, is_cors_field};
use crate::protocol::framing::Framing;
use crate::protocol::load_report;
use crate::protocol::message::{Edits, Fields, is_among, items};
use crate::routing::variables::Variables;

const OF_THE_CONNECTION: [&str; 6] =
    ["connection", "content-length", "keep-alive", "proxy-connection", "te", "transfer-encoding"];

/// A route's `response_headers` and `cors`, for one response. Each block works on the result of those before it,
/// and `cors` comes last.
#[derive(Clone, Copy, Default)]
pub struct RouteEdits<'a> {
    pub blocks: &'a [ResponseHeaders],
    pub status: u16,
    pub variables: Variables<'a>,
    pub cors: Option<&'a CorsFields>,
    /// The backend's own `Vary` reaches the client, and covers `Origin`.
    pub backend_varies_by_origin: bool,
    /// The value of the variable `cache_status`.
    pub cache_status: &'static str,
}

impl RouteEdits<'_> {
    /// The new value of a `Content-Type` to which a block adds its `charset`.
    #[inline]
    pub(crate) fn with_charset(&self, content_type: &[u8]) -> Option<Vec<u8>> {
        let mut blocks = self.blocks.iter().filter(|block| block.applies_to(self.status));
        let charset = blocks.find_map(|block| block.charset_for(content_type))?;
        Some([content_type, b"; charset=", charset.as_bytes()].concat())
    }

    /// Passes on a line that these edits do not drop.
    #[inline]
    pub(crate) fn pass_on(&self, name: &str, value: &[u8], mut add: impl FnMut(&str, &[u8])) {
        let edited = is_among(name, &["content-type"]).then(|| self.with_charset(value)).flatten();
        add(name, edited.as_deref().unwrap_or(value));
    }
}

impl Edits for RouteEdits<'_> {
    #[inline]
    fn drops(&self, name: &str) -> bool {
        self.blocks.iter().any(|block| block.applies_to(self.status) && block.edits.names(name))
            || (self.cors.is_some() && is_cors_field(name))
    }

    #[inline]
    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        let mut lacks_vary =
            self.cors.is_some_and(|cors| cors.varies_by_origin) && !self.backend_varies_by_origin;
        for (index, block) in
            self.blocks.iter().enumerate().filter(|(_, b)| b.applies_to(self.status))
        {
            let later = Self { blocks: &self.blocks[index + 1..], ..*self };
            self.variables.new_response_fields(&block.edits, self.cache_status, |name, value| {
                if !later.drops(name) {
                    lacks_vary = lacks_vary && !(is_among(name, &["vary"]) && covers_origin(value));
                    add(name, value);
                }
            });
        }
        if let Some(cors) = self.cors {
            cors.lines().for_each(|(name, value)| add(name, value));
            if lacks_vary {
                add("Vary", b"Origin");
            }
        }
    }
}

/// Whether a line of `Vary` says that the response depends on `Origin`.
fn covers_origin(vary: &[u8]) -> bool {
    items(vary).any(|name| name == b"*" || name.eq_ignore_ascii_case(b"origin"))
}

/// The edits leave `Content-Length` as the only framing field, and only where it is right. Where
/// there is none, the body is framed as the client's protocol needs.
pub struct ResponseEdits<'a> {
    /// How the backend's body is framed.
    pub framing: Framing,
    /// The fields that `Connection` says concern only the backend's connection.
    nominated: Vec<String>,
    /// The settings that name the load report's header, if there is a report to strip.
    report: Option<&'a RalbSettings>,
    route: RouteEdits<'a>,
    /// Rewritten fields. They replace all the backend's fields of the same names.
    pub(crate) rewritten: Vec<(&'static str, Vec<u8>)>,
    /// The backend's `Content-Type`, if the route has added a charset to it.
    content_type: Option<Vec<u8>>,
    /// The gateway's own, and those of `auth`.
    pub(crate) cookies: Vec<Vec<u8>>,
    /// The lines of the response that has redirected the request to this backend.
    carried: Vec<(&'a str, &'a [u8])>,
    pub(crate) is_switch: bool,
    pub(crate) keeps_upgrade: bool,
    pub(crate) passes_trailers: bool,
}

impl<'a> ResponseEdits<'a> {
    pub(crate) fn new(
        fields: &(impl Fields + ?Sized),
        framing: Framing,
        report: Option<&'a RalbSettings>,
        route: RouteEdits<'a>,
    ) -> Self {
        let is_own_option = |name: &[u8]| {
            ["keep-alive", "close", "upgrade"]
                .iter()
                .any(|o| name.eq_ignore_ascii_case(o.as_bytes()))
        };
        let mut nominated = Vec::new();
        // Nearly every line is one such option alone, and need not be split.
        for line in fields.values_of("connection").filter(|line| !is_own_option(line)) {
            let names = items(line).filter(|name| !is_own_option(name));
            nominated.extend(names.map(|name| String::from_utf8_lossy(name).into_owned()));
        }
        let mut edits = Self {
            framing,
            nominated,
            report,
            route,
            rewritten: Vec::new(),
            content_type: None,
            cookies: Vec::new(),
            carried: Vec::new(),
            is_switch: false,
            keeps_upgrade: false,
            passes_trailers: false,
        };
        edits.route.backend_varies_by_origin = route.cors.is_some()
            && !edits.drops("vary")
            && fields.values_of("vary").any(covers_origin);
        if route.blocks.iter().any(ResponseHeaders::has_charset) && !edits.drops("content-type") {
            edits.content_type =
                fields.value("content-type").and_then(|own| route.with_charset(own));
        }
        edits
    }

    /// Adds the fields of the response that has redirected to the backend whose response has `fields`.
    #[cold]
    pub(crate) fn carry_over(
        &mut self,
        carried: &'a CarriedFields,
        fields: &(impl Fields + ?Sized),
    ) {
        self.carried = carried.lines_for(fields);
        if self.carried.iter().any(|(name, _)| is_among(name, &["content-type"])) {
            self.content_type = None;
        }
        // Rewritten lines follow the carried ones, so that of two cookies with one name, the later response's wins.
        for name in ["Cache-Control", "Set-Cookie"] {
            if !self.drops(name) {
                self.rewritten.extend(fields.values_of(name).map(|value| (name, value.to_vec())));
            }
        }
    }

    pub(crate) fn without_route_edits(self) -> Self {
        Self { route: RouteEdits::default(), content_type: None, ..self }
    }

    pub(crate) fn of_trailers(report: Option<&'a RalbSettings>) -> Self {
        let none: &[httparse::Header<'_>] = &[];
        Self::new(none, Framing::NoBody { declared: None }, report, RouteEdits::default())
    }
}

impl Edits for ResponseEdits<'_> {
    fn drops(&self, name: &str) -> bool {
        let is_report = |ralb: &RalbSettings| {
            load_report::field_names(ralb.header.as_ref()).any(|n| name.eq_ignore_ascii_case(n))
        };
        is_among(name, &OF_THE_CONNECTION)
            || (!self.keeps_upgrade && is_among(name, &["upgrade"]))
            || (!self.passes_trailers && is_among(name, &["trailer"]))
            || self.nominated.iter().any(|nominated| name.eq_ignore_ascii_case(nominated))
            || self.report.is_some_and(is_report)
            || self.route.drops(name)
            || (self.content_type.is_some() && is_among(name, &["content-type"]))
            || self.rewritten.iter().any(|(own, _)| name.eq_ignore_ascii_case(own))
            || self
                .carried
                .iter()
                .any(|(own, _)| name.eq_ignore_ascii_case(own) && CarriedFields::replaces(own))
    }

    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        if let Some(length) = self.framing.declared_length() {
            add("Content-Length", itoa::Buffer::new().format(length).as_bytes());
        }
        if self.is_switch {
            add("Connection", b"Upgrade");
        }
        for (name, value) in self.carried.iter().filter(|(name, _)| !self.route.drops(name)) {
            self.route.pass_on(name, value, &mut add);
        }
        if let Some(value) = &self.content_type {
            add("Content-Type", value);
        }
        for (name, value) in self.rewritten.iter().filter(|(name, _)| !self.route.drops(name)) {
            add(name, value);
        }
        self.cookies.iter().for_each(|cookie| add("Set-Cookie", cookie));
        self.route.additions(add);
    }
}
