use evenkeel_config::HeaderEdits;
use http::StatusCode;

use crate::message::Edits;
use crate::refusal::Refusal;

/// An answer of the gateway's own: the status and its name, in plain text. The cause goes to the log.
pub struct Reply {
    pub status: StatusCode,
    pub(crate) refusal: Option<Refusal>,
    field: Option<(&'static str, Vec<u8>)>,
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::status(refusal.status()) }
    }
}

impl Reply {
    pub(crate) fn status(status: u16) -> Self {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, refusal: None, field: None }
    }

    pub(crate) fn with(self, name: &'static str, value: Vec<u8>) -> Self {
        Self { field: Some((name, value)), ..self }
    }

    pub fn body(&self) -> String {
        format!("{}\n", self.status)
    }
}

pub struct ReplyFields<'a> {
    pub(crate) reply: &'a Reply,
    pub(crate) route: &'a HeaderEdits,
}

impl Edits for ReplyFields<'_> {
    fn drops(&self, _: &str) -> bool {
        false
    }

    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        let Self { reply, route } = self;
        let length = reply.body().len().to_string();
        let own = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", &length)];
        let own = own.into_iter().map(|(name, value)| (name, value.as_bytes()));
        let own = own.chain(reply.field.as_ref().map(|(name, value)| (*name, &value[..])));
        let kept = own.filter(|(name, _)| !route.names(name));
        kept.chain(route.set_fields()).for_each(|(name, value)| add(name, value));
    }
}
