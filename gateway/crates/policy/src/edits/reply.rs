//! The gateway's own answers.

use std::borrow::Cow;

use bytes::Bytes;
use evenkeel_config::{ErrorStatus, Page, ResponseHeaders};
use http::StatusCode;
use smallvec::SmallVec;

use crate::edits::response_edits::RouteEdits;
use crate::edits::stage_edits::StageEdits;
use crate::protocol::message::{Edits, Fields, is_among, items};
use crate::protocol::refusal::Refusal;
use crate::routing::decision::RoutedRequest;
use crate::routing::render::Place;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
/// nginx's status for closing the connection with no answer.
pub(crate) const CLOSE: u16 = 444;

/// Dates, tags and most types need no allocation.
type FieldValue = SmallVec<[u8; 32]>;

/// An answer that the gateway writes itself. An error's cause goes to the log, not to the client.
pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) fields: Vec<(Cow<'static, str>, FieldValue)>,
    pub(crate) kind: ReplyKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReplyKind {
    /// The reply has a status, and has yet to get a body.
    Bare,
    Page,
    /// The reply is a head that ends a gRPC call with a status.
    GrpcStatus,
    /// The reply is the head of a file, whose body the pipeline has.
    File(FilePart),
}

/// The part of a file that a reply has as its body.
#[derive(Clone, Copy, PartialEq)]
pub struct FilePart {
    pub offset: u64,
    /// This is 0 for a HEAD request and for a 304.
    pub length: u64,
    pub is_precompressed: bool,
    pub(crate) is_fallback: bool,
}

impl Fields for Reply {
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.fields.iter().map(|(name, value)| (&**name, &**value))
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::status(refusal.status()).because(refusal)
    }
}

impl Reply {
    pub(crate) fn status(status: u16) -> Self {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self {
            status,
            body: Bytes::new(),
            refusal: None,
            fields: Vec::new(),
            kind: ReplyKind::Bare,
        }
    }

    /// A 204.
    pub(crate) fn empty() -> Self {
        Self { kind: ReplyKind::Page, ..Self::status(204) }
    }

    pub(crate) fn because(self, refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..self }
    }

    pub(crate) fn with(
        mut self,
        name: impl Into<Cow<'static, str>>,
        value: impl AsRef<[u8]>,
    ) -> Self {
        self.fields.push((name.into(), FieldValue::from_slice(value.as_ref())));
        self
    }

    /// Gives the reply a body that another server has written. Without a `Content-Type`, it is sent as plain
    /// text, so that no browser takes it for HTML.
    pub(crate) fn with_body(mut self, body: Vec<u8>) -> Self {
        (self.body, self.kind) = (body.into(), ReplyKind::Page);
        if self.value("content-type").is_some() {
            self
        } else {
            self.with("Content-Type", PLAIN_TEXT)
        }
    }

    /// Whether the pipeline is to close the connection, or reset the stream, and send nothing.
    pub fn closes(&self) -> bool {
        self.status == CLOSE
    }

    /// The status that the reply's head is sent with. A gRPC status always comes with 200.
    pub fn status_to_send(&self) -> StatusCode {
        if self.kind == ReplyKind::GrpcStatus { StatusCode::OK } else { self.status }
    }

    /// `None` unless the reply is the head of a file.
    pub fn file_part(&self) -> Option<FilePart> {
        match self.kind {
            ReplyKind::File(part) => Some(part),
            ReplyKind::Bare | ReplyKind::Page | ReplyKind::GrpcStatus => None,
        }
    }

    /// A route's `respond`. Without a body of its own, an error gets the usual one.
    pub(crate) fn of_page(page: &Page, routed: &RoutedRequest) -> Self {
        let reply = Self::status(page.status.map_or(200, |status| status as u16));
        if page.has_body() || reply.status.as_u16() < 400 {
            // A template's values are escaped for the page's own type, so no other may replace that.
            let is_fixed = page.body.as_ref().is_none_or(|body| body.as_literal().is_some());
            let carried = routed.carried().filter(|_| is_fixed).and_then(|own| own.content_type());
            reply.with_page(page, carried, routed)
        } else {
            reply
        }
    }

    fn with_page(
        mut self,
        page: &Page,
        carried_type: Option<&str>,
        routed: &RoutedRequest,
    ) -> Self {
        let content_type = carried_type.or(page.content_type.as_deref()).unwrap_or(PLAIN_TEXT);
        let blocks = self.header_blocks(routed).iter();
        let applied = blocks.filter(|block| block.applies_to(self.status.as_u16()));
        let mut replaced =
            applied.filter_map(|block| block.edits.value_set_for("content-type")?.as_literal());
        let place = Place::of_body(replaced.next_back().unwrap_or(content_type));
        let text =
            page.body.as_ref().map(|body| routed.variables().render(body, place).into_owned());
        self.body = page.contents.clone().or(text.map(Bytes::from)).unwrap_or_default();
        self.kind = ReplyKind::Page;
        if self.has_length() { self.with("Content-Type", content_type) } else { self }
    }

    /// Gives the reply its body, if it has none yet: the error page, or else its status in words.
    pub(crate) fn finish(mut self, routed: &RoutedRequest) -> Self {
        if self.status.as_u16() >= 400 {
            self = self.with("X-Request-Id", &routed.client.request_id[..]);
        }
        if let Some(carried) = routed.carried() {
            self = carried.add_to(self);
        }
        if self.kind != ReplyKind::Bare {
            return self;
        }
        let pages = routed.route.as_ref().map(|route| &route.config.error_pages);
        let page = pages.and_then(|pages| pages.get(&ErrorStatus(self.status.as_u16())));
        if let Some(status) = page.and_then(|page| page.status) {
            self.status = Self::status(status as u16).status;
        }
        match page.filter(|page| page.has_body() || !self.has_length()) {
            Some(page) => self.with_page(page, None, routed),
            None => {
                (self.body, self.kind) = (format!("{}\n", self.status).into(), ReplyKind::Page);
                self.with("Content-Type", PLAIN_TEXT)
            }
        }
    }

    /// The blocks that edit this reply: the route's `response_headers`, or what stands in their place.
    pub(crate) fn header_blocks<'r>(&self, routed: &'r RoutedRequest) -> &'r [ResponseHeaders] {
        let Some(config) = routed.route.as_ref().map(|route| &route.config) else { return &[] };
        let own = if self.file_part().is_some_and(|part| !part.is_fallback) {
            config.files.as_ref().and_then(|files| files.response_headers.as_deref())
        } else if self.refusal.is_some() && matches!(self.status.as_u16(), 401 | 403 | 413 | 429) {
            config.refusal_headers.as_deref()
        } else {
            None
        };
        own.unwrap_or(&config.response_headers)
    }

    fn has_length(&self) -> bool {
        matches!(self.kind, ReplyKind::Bare | ReplyKind::Page)
            && !matches!(self.status.as_u16(), 204 | 304)
    }
}

/// A reply's fields after its route's edits, as additions to an empty head.
pub struct ReplyFields<'a> {
    pub(crate) reply: &'a Reply,
    pub(crate) route: RouteEdits<'a>,
    pub(crate) cookies: &'a [Vec<u8>],
}

impl ReplyFields<'_> {
    /// The edits for a precompressed file. Caches must know that it varies, even if the route has replaced `Vary`.
    pub fn precompressed_edits(&self) -> StageEdits {
        let mut varies = false;
        self.additions(|name, value| {
            varies |= is_among(name, &["vary"])
                && items(value).any(|item| item.eq_ignore_ascii_case(b"accept-encoding"));
        });
        let mut edits = StageEdits::default();
        if !varies {
            edits.add("Vary", b"Accept-Encoding");
        }
        edits
    }
}

impl Edits for ReplyFields<'_> {
    fn drops(&self, _: &str) -> bool {
        false
    }

    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        let Self { reply, route, cookies } = self;
        reply
            .fields
            .iter()
            .filter(|(name, _)| !route.drops(name))
            .for_each(|(name, value)| route.pass_on(name, value, &mut add));
        if reply.has_length() {
            add("Content-Length", itoa::Buffer::new().format(reply.body.len()).as_bytes());
        }
        cookies.iter().for_each(|cookie| add("Set-Cookie", cookie));
        route.additions(add);
    }
}
