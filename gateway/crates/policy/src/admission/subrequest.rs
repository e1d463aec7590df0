//! A request of the gateway's own to a pool, on behalf of a client's: for `auth` and `mirror`.

use http::{Method, Version};

use crate::edits::request_edits::RequestEdits;
use crate::protocol::message::{Edits, Fields, OwnedFields, RequestHead};

/// A whole request, as its backend is to get it.
pub struct Subrequest {
    pub method: Method,
    pub target: Vec<u8>,
    /// Without a `Host`, the backend gets its own address.
    pub fields: OwnedFields,
    pub body: Vec<u8>,
}

/// The final response to a subrequest.
pub struct SubrequestResponse {
    pub status: u16,
    pub fields: OwnedFields,
    /// The whole body of a 4xx. It is empty for other statuses, and if the body is too large to keep.
    pub body: Vec<u8>,
}

impl Subrequest {
    /// The head of `request` after `edits`, with no body, and with only the fields whose names `keeps`.
    pub(crate) fn of<F: Fields + ?Sized>(
        request: &RequestHead<'_, F>,
        edits: RequestEdits<'_, F>,
        keeps: impl Fn(&str) -> bool,
    ) -> Self {
        let mut fields = OwnedFields::new();
        edits.apply(request.fields, |name, value| {
            if keeps(name) {
                fields.add(name, value);
            }
        });
        let target = edits.target.unwrap_or_else(|| request.target.into());
        Self { method: request.method.clone(), target, fields, body: Vec::new() }
    }

    pub fn head(&self) -> RequestHead<'_, OwnedFields> {
        let Self { method, target, fields, .. } = self;
        RequestHead { method, target, authority: None, version: Version::HTTP_11, fields }
    }
}
