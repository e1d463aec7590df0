//! The `request_headers` of one share of a `split`, which work on the result of the route's edits.

use evenkeel_config::HeaderEdits;

use crate::protocol::message::{Edits, is_among};
use crate::protocol::validation::is_valid_host;
use crate::routing::render::Place;
use crate::routing::variables::Variables;

/// One share's edits to one request.
#[derive(Clone, Copy)]
pub(crate) struct ShareRequestEdits<'a> {
    pub edits: &'a HeaderEdits,
    pub variables: Variables<'a>,
    /// The headers that another route's guard has proven. The share can remove them, but give them no value.
    pub proven_elsewhere: &'a [String],
}

impl ShareRequestEdits<'_> {
    /// Whether the request is left without a `Host`. `lacked` says whether it was before these edits.
    pub fn lacks_host(&self, lacked: bool) -> bool {
        lacks_host_after(self.edits, self.variables, lacked)
    }

    fn yields(&self, name: &str) -> bool {
        self.proven_elsewhere.iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

impl Edits for ShareRequestEdits<'_> {
    fn drops(&self, name: &str) -> bool {
        self.edits.names_to_cgi(name) && !(self.yields(name) && self.edits.sets(name))
    }

    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        self.variables.new_fields(self.edits, |name, value| {
            if (!is_among(name, &["host"]) || !self.lacks_host(false)) && !self.yields(name) {
                add(name, value);
            }
        });
    }
}

/// Whether a request has no `Host` after `edits`. `lacked` says whether it had none before them.
#[inline]
pub(crate) fn lacks_host_after(
    edits: &HeaderEdits,
    variables: Variables<'_>,
    lacked: bool,
) -> bool {
    match edits.sets("host").then(|| edits.value_set_for("host")).flatten() {
        Some(host) => {
            host.as_literal().is_none() && !is_valid_host(&variables.render(host, Place::Header))
        }
        None => lacked || edits.names("host"),
    }
}
