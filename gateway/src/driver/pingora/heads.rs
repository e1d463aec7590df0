//! Pingora's heads, in the terms of the policy.

use evenkeel_policy::message::{Edits, RequestHead};
use evenkeel_policy::{Reply, RequestState};
use http::{HeaderMap, HeaderName};
use pingora_core::Result;
use pingora_http::{RequestHeader, ResponseHeader};

pub fn view(request: &RequestHeader) -> RequestHead<'_, HeaderMap> {
    RequestHead {
        method: &request.method,
        target: request.raw_path(),
        authority: request.uri.authority().map(|authority| authority.as_str()),
        version: request.version,
        fields: &request.headers,
    }
}

pub fn dropped(fields: &HeaderMap, edits: &impl Edits) -> Vec<HeaderName> {
    fields.keys().filter(|name| edits.drops(name.as_str())).cloned().collect()
}

/// Pingora's two kinds of head have the same methods, but no trait in common.
macro_rules! editor {
    ($name:ident, $head:ty) => {
        pub fn $name(head: &mut $head, edits: &impl Edits) -> Result<()> {
            for name in dropped(&head.headers, edits) {
                head.remove_header(&name);
            }
            let mut result = Ok(());
            edits.additions(|name, value| {
                if let Err(error) = head.append_header(name.to_owned(), value) {
                    result = Err(error);
                }
            });
            result
        }
    };
}

editor!(edit_request, RequestHeader);
editor!(edit_response, ResponseHeader);

pub fn of_reply(state: &RequestState, reply: &Reply) -> Result<ResponseHeader> {
    let mut head = ResponseHeader::build(reply.status, Some(3))?;
    edit_response(&mut head, &state.reply_fields(reply))?;
    Ok(head)
}
