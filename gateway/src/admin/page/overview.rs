//! The gateway as its clients meet it: routes, refusals, listeners and certificates.

use serde::Serialize;

use super::paging::Page;
use super::route_table::RouteRow;
use crate::admin::gateway_views::{CacheView, GatewayView, ListenerView, RefusalView};
use crate::admin::route_views::RouteView;
use crate::certificates::CertificateStatus;

const MAX_CERTIFICATES: usize = 8;

#[derive(Serialize)]
pub(super) struct Overview {
    /// The requests a second of all routes, and the share of errors among those requests.
    qps: f64,
    error_share: Option<f64>,
    connections: u64,
    cache: Option<CacheView>,
    routes: Page<RouteRow>,
    refusals: Vec<RefusalView>,
    listeners: Vec<ListenerView>,
    /// The worst few certificates, and how many others there are.
    certificates: Vec<CertificateStatus>,
    more_certificates: usize,
}

impl Overview {
    pub fn of(gateway: GatewayView, all_routes: &[RouteView], routes: Page<RouteRow>) -> Self {
        let GatewayView { connections, cache, refusals, listeners, mut certificates, .. } = gateway;
        let more_certificates = certificates.len().saturating_sub(MAX_CERTIFICATES);
        certificates.truncate(MAX_CERTIFICATES);
        let (mut qps, mut requests, mut errors) = (0.0, 0.0, 0.0);
        for RouteView { traffic, .. } in all_routes {
            qps += traffic.qps;
            requests += f64::from(traffic.requests);
            errors += f64::from(traffic.requests) * traffic.error_share.unwrap_or(0.0);
        }
        Self {
            qps,
            error_share: (requests > 0.0).then(|| errors / requests),
            connections,
            cache,
            routes,
            refusals,
            listeners,
            certificates,
            more_certificates,
        }
    }
}
