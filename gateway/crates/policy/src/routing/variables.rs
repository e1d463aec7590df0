//! The values of a request's variables.

use std::borrow::Cow;
use std::time::{SystemTime, UNIX_EPOCH};

use evenkeel_config::{HeaderEdits, Pattern, Template, Variable};
use percent_encoding::percent_decode;

use crate::protocol::cookies::{cookie_pairs, name_and_value};
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::path;
use crate::routing::client::{ClientInfo, DownstreamPeer};
use crate::routing::render::{Place, render};
use crate::routing::route_table::without_port;

/// A request, as routes and templates see it while its head is at hand.
pub struct RequestView<'a, F: ?Sized> {
    pub head: &'a RequestHead<'a, F>,
    pub peer: &'a DownstreamPeer,
    pub client: &'a ClientInfo,
    pub authority: &'a str,
    /// The path and query, as the client sent them.
    pub target: &'a [u8],
}

impl<'a, F: Fields + ?Sized> RequestView<'a, F> {
    /// `path` is the one that the request is routed by. What only the guards know is empty.
    pub fn value<'b>(
        &'b self,
        variable: &Variable,
        path: &'b [u8],
        groups: &'b Groups,
    ) -> Cow<'b, [u8]> {
        let text = |text: String| Cow::from(text.into_bytes());
        match variable {
            Variable::ClientIp => text(self.client.ip.to_string()),
            Variable::ForwardedFor => {
                let earlier = self.header("x-forwarded-for").map(|chain| [&*chain, b", "].concat());
                [earlier.unwrap_or_default(), self.client.ip.to_string().into()].concat().into()
            }
            Variable::Scheme => self.client.scheme().as_bytes().into(),
            Variable::Host => {
                text(without_port(self.authority).trim_end_matches('.').to_ascii_lowercase())
            }
            Variable::Port => text(self.peer.port.to_string()),
            Variable::Method => self.head.method.as_str().as_bytes().into(),
            Variable::Path => path.into(),
            Variable::Query => path::query(self.target).into(),
            // A route that changes the target gives `Target` its value when it redirects.
            Variable::Uri | Variable::Target => self.target.into(),
            Variable::RequestId => self.client.request_id[..].into(),
            Variable::ClientSubject => {
                self.client.subject.as_deref().unwrap_or_default().as_bytes().into()
            }
            Variable::SecondsUntil(time) => {
                text(seconds_until(*time, SystemTime::now()).to_string())
            }
            Variable::Header(name) => self.header(name.as_str()).unwrap_or_default(),
            Variable::Cookie(name) => first_value(cookie_pairs(self.head.fields), name).into(),
            Variable::Parameter(name) => {
                first_value(path::query(self.target).split(|&byte| byte == b'&'), name).into()
            }
            Variable::Group(name) => groups.get(name).unwrap_or_default().into(),
            Variable::CacheStatus
            | Variable::User
            | Variable::Auth(_)
            | Variable::Claim(_)
            | Variable::Response(_) => Cow::default(),
        }
    }

    /// All lines of a header as one value. Over HTTP/2, the authority stands for `Host`.
    pub fn header(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        match name {
            "host" => (!self.authority.is_empty()).then(|| self.authority.as_bytes().into()),
            "cookie" => self.head.fields.joined(name, "; "),
            _ => self.head.fields.joined(name, ", "),
        }
    }

    /// Names and values, still percent-encoded.
    pub fn parameters(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a, F> {
        path::query(self.target).split(|&byte| byte == b'&').map(name_and_value)
    }
}

/// The seconds from `now` until it is next `time_of_day` in UTC: at least one, and at most a day.
fn seconds_until(time_of_day: u32, now: SystemTime) -> u64 {
    const DAY: u64 = 86_400;
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    DAY - (now + DAY - u64::from(time_of_day)) % DAY
}

/// As in nginx: the first `name=`, in any letter case.
fn first_value<'a>(mut pairs: impl Iterator<Item = &'a [u8]>, name: &str) -> &'a [u8] {
    let value_of = |pair: &'a [u8]| {
        let (own, value) = pair.split_at(memchr::memchr(b'=', pair)?);
        own.trim_ascii().eq_ignore_ascii_case(name.as_bytes()).then(|| value[1..].trim_ascii())
    };
    pairs.find_map(value_of).unwrap_or_default()
}

/// What regexes have captured, by number or name.
#[derive(Default)]
pub struct Groups(Vec<(String, Vec<u8>)>);

impl Groups {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| &value[..])
    }

    /// Returns whether `regex` matches. A path is matched decoded, but its groups keep the spelling that
    /// it came in, so that `%2F` does not turn into a slash.
    pub fn capture(
        &mut self,
        regex: &Pattern,
        text: &[u8],
        is_path: bool,
        by_number: bool,
    ) -> bool {
        let decoded: Cow<'_, [u8]> =
            if is_path { percent_decode(text).into() } else { text.into() };
        let Some(captures) = regex.0.captures(&decoded) else { return false };
        let offset =
            |index| if decoded.len() == text.len() { index } else { path::offset_of(text, index) };
        for (number, (name, group)) in regex.0.capture_names().zip(captures.iter()).enumerate() {
            let value =
                group.map_or(&b""[..], |group| &text[offset(group.start())..offset(group.end())]);
            let names =
                name.map(str::to_owned).into_iter().chain(by_number.then(|| number.to_string()));
            self.0.extend(names.map(|name| (name, value.to_vec())));
        }
        true
    }
}

/// The variables that a route's templates name, with one request's values. These outlast its head.
#[derive(Clone, Copy, Default)]
pub struct Variables<'a> {
    pub names: &'a [Variable],
    pub values: &'a [Vec<u8>],
}

impl<'a> Variables<'a> {
    pub fn get(self, variable: &Variable) -> &'a [u8] {
        let found = self.names.iter().zip(self.values).find(|(name, _)| *name == variable);
        found.map_or(b"", |(_, value)| value)
    }

    pub fn render(self, template: &Template, place: Place) -> Cow<'_, [u8]> {
        render(template, place, |variable| self.get(variable).into())
    }

    /// The fields that `edits` set and add, but for templates that come to nothing.
    #[inline]
    pub fn new_fields(self, edits: &HeaderEdits, add: impl FnMut(&str, &[u8])) {
        self.new_response_fields(edits, "", add);
    }

    /// As [`Self::new_fields`], with this value for `cache_status`.
    #[inline]
    pub fn new_response_fields(
        self,
        edits: &HeaderEdits,
        cache_status: &str,
        mut add: impl FnMut(&str, &[u8]),
    ) {
        if edits.adds_nothing() {
            return;
        }
        for (name, template) in edits.new_fields() {
            let value = render(template, Place::Header, |variable| match variable {
                Variable::CacheStatus => cache_status.as_bytes().into(),
                _ => self.get(variable).into(),
            });
            if !value.trim_ascii().is_empty() || template.as_literal().is_some() {
                add(name, value.trim_ascii());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_time_of_day_that_has_come_is_tomorrows() {
        let at = |seconds: u64| UNIX_EPOCH + Duration::from_secs(10 * 86_400 + seconds);
        let waits = [0, 1799, 1800, 1801].map(|now| seconds_until(1800, at(now)));
        assert_eq!(waits, [1800, 1, 86_400, 86_399]);
    }
}
