//! One pool's entry in a `split`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::RouteConfig;
use super::action::MAX_SHARE;
use super::header_edits::{HeaderEdits, ResponseHeaders};
use crate::diagnostics::error::ConfigError;
use crate::values::forms::Within;
use crate::values::shapes::{Many, TextOrMap};

/// A pool's share, alone or with header edits for the requests that the pool serves.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "TextOrMap<Weight, ShareFields>")]
pub(crate) struct Share {
    pub weight: u32,
    request_headers: HeaderEdits,
    response_headers: Vec<ResponseHeaders>,
}

/// The pool's share of the route's requests.
#[derive(Deserialize, JsonSchema)]
struct Weight(#[serde(with = "Within::<0, MAX_SHARE>")] u32);

#[derive(Deserialize, JsonSchema)]
struct ShareFields {
    /// The pool's share of the route's requests.
    #[serde(with = "Within::<0, MAX_SHARE>")]
    #[schemars(example = 5)]
    share: u32,
    /// Edits to what this pool's backends get, after the route's own.
    #[serde(default)]
    request_headers: HeaderEdits,
    /// Edits to this pool's responses, or a list of such edits, after the route's own.
    #[serde(default)]
    response_headers: Many<ResponseHeaders>,
}

impl From<TextOrMap<Weight, ShareFields>> for Share {
    fn from(written: TextOrMap<Weight, ShareFields>) -> Self {
        match written {
            TextOrMap::Text(Weight(weight)) => Self {
                weight,
                request_headers: HeaderEdits::default(),
                response_headers: Vec::new(),
            },
            TextOrMap::Map(ShareFields { share, request_headers, response_headers }) => {
                Self { weight: share, request_headers, response_headers: response_headers.0 }
            }
        }
    }
}

/// The header edits for the requests that one pool of a `split` serves.
#[derive(Clone, Debug)]
pub struct ShareEdits {
    pub pool: String,
    /// These edits work on the result of the route's own.
    pub request_headers: HeaderEdits,
    /// The route's blocks, followed by the share's.
    pub all_response_headers: Vec<ResponseHeaders>,
    route_blocks: usize,
}

impl ShareEdits {
    /// The share's own blocks.
    pub(crate) fn response_headers(&self) -> &[ResponseHeaders] {
        &self.all_response_headers[self.route_blocks..]
    }
}

impl RouteConfig {
    /// The edits of this pool's share, if it has any.
    #[inline]
    pub fn edits_of_share(&self, pool: &str) -> Option<&ShareEdits> {
        self.share_edits.iter().find(|edits| edits.pool == pool)
    }

    /// Moves the edits in `split` to `share_edits`.
    pub(super) fn gather_share_edits(&mut self) -> Result<(), ConfigError> {
        for (pool, share) in self.split.iter_mut().flatten() {
            if share.request_headers.is_empty() && share.response_headers.is_empty() {
                continue;
            }
            share.request_headers.check_for_requests().map_err(|why| {
                ConfigError::new(why).under("request_headers").under(pool).under("split")
            })?;
            self.share_edits.push(ShareEdits {
                pool: pool.clone(),
                request_headers: std::mem::take(&mut share.request_headers),
                all_response_headers: [&self.response_headers[..], &share.response_headers]
                    .concat(),
                route_blocks: self.response_headers.len(),
            });
        }
        Ok(())
    }
}
