//! A request's head, kept so that the request can fail over to a share with other `request_headers`.

use evenkeel_config::HeaderEdits;
use http::{Method, Version};

use crate::caching::request::CacheRequest;
use crate::edits::share_edits::ShareRequestEdits;
use crate::forward::attempts::Attempts;
use crate::protocol::message::{Fields, OwnedFields, RequestHead, edited, is_among};
use crate::record::trace::TRACEPARENT;
use crate::request::RequestState;
use crate::routing::client::DownstreamPeer;
use crate::routing::variables::Variables;

/// The fields that the cache replaces or leaves out when it fetches a response.
const SET_BY_CACHE: [&str; 4] = ["if-modified-since", "if-none-match", "if-range", "range"];

/// A request's head after its edits.
#[derive(Clone)]
pub struct EditedHead {
    method: Method,
    target: Vec<u8>,
    version: Version,
    fields: OwnedFields,
    /// Each attempt adds its backend's address as `Host`.
    pub lacks_host: bool,
    /// Each attempt puts its own number into `traceparent`.
    pub is_traced: bool,
    pub is_tunnel: bool,
}

/// A head with the route's edits alone, and all that a share's edits need of its request.
pub(crate) struct KeptHead {
    head: EditedHead,
    /// The values of the route's variables.
    values: Vec<Vec<u8>>,
    proven_elsewhere: Vec<String>,
    /// How many pools the request had been given to when its driver last got a head.
    pools_tried: usize,
}

impl EditedHead {
    pub fn view(&self) -> RequestHead<'_, OwnedFields> {
        let Self { method, target, version, fields, .. } = self;
        RequestHead { method, target, authority: None, version: *version, fields }
    }
}

impl RequestState {
    /// Keeps the head in `attempts`, if they may fail over and a share of the route edits requests.
    pub(crate) fn keep_head_for_failover(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        attempts: &mut Attempts,
    ) {
        let mut shares = attempts.failover.iter().flat_map(|own| &own.route.config.share_edits);
        if shares.all(|share| share.request_headers.is_empty()) {
            return;
        }
        let edits = self.request_edits(request, peer, attempts).without_share();
        let head = EditedHead {
            method: request.method.clone(),
            target: edits.target.as_deref().unwrap_or(request.target).into(),
            version: request.version,
            fields: edited(request.fields, &edits),
            lacks_host: edits.lacks_host(),
            is_traced: edits.is_traced(),
            is_tunnel: edits.is_tunnel,
        };
        let values = self.routed.variables().values.into();
        let kept =
            KeptHead { head, values, proven_elsewhere: edits.proven_for_shares, pools_tried: 1 };
        if let Some(failover) = &mut attempts.failover {
            failover.head = Some(Box::new(kept));
        }
    }
}

impl Attempts {
    /// The head for the present pool, if the request has failed over since the last call and its head depends on
    /// its pool.
    #[inline]
    pub fn head_after_failover(&mut self) -> Option<Box<EditedHead>> {
        let failover = self.failover.as_mut()?;
        let kept = failover.head.as_mut().filter(|kept| kept.pools_tried < failover.tried.len())?;
        kept.pools_tried = failover.tried.len();
        let share = failover.route.config.edits_of_share(&self.pool_ref.pool.name);
        let edits = ShareRequestEdits {
            edits: share.map_or(HeaderEdits::NONE, |share| &share.request_headers),
            variables: Variables { names: &failover.route.variables, values: &kept.values },
            proven_elsewhere: &kept.proven_elsewhere,
        };
        Some(Box::new(EditedHead {
            fields: edited(&kept.head.fields, &edits),
            lacks_host: edits.lacks_host(kept.head.lacks_host),
            is_traced: kept.head.is_traced && !edits.edits.names(TRACEPARENT),
            ..kept.head.clone()
        }))
    }

    /// Makes a head after a failover ask what the cache's `fetch` asks, by which the cache will read the response.
    pub fn keep_conditions_of(&mut self, fetch: &CacheRequest) {
        let Some(kept) = self.failover.as_mut().and_then(|own| own.head.as_mut()) else { return };
        let own = kept.head.fields.lines().filter(|(name, _)| !is_among(name, &SET_BY_CACHE));
        let of_cache = fetch.fields.lines().filter(|(name, _)| is_among(name, &SET_BY_CACHE));
        let mut fields = OwnedFields::new();
        own.chain(of_cache).for_each(|(name, value)| fields.add(name, value));
        kept.head.fields = fields;
        kept.head.method = fetch.method.clone();
    }
}
