//! One check of one backend, always on a new connection: that is what a request may need too.

use std::time::Duration;

use evenkeel_config::{
    Address, BackendTls, HealthCheckConfig, PoolConfig, ProbeKind, Protocol, ProxyProtocol,
};
use http::HeaderMap;
use pingora_core::Result;
use tokio::time::Instant;

use super::budget::probe_permit;
use super::grpc;
use super::verdict::ProbeResult;
use crate::upstream::{self, ProbeRequest, ProxyHeader, Transport};

const MIN_LATENESS: Duration = Duration::from_millis(20);

#[derive(PartialEq)]
pub(super) struct Probe {
    pub config: HealthCheckConfig,
    protocol: Protocol,
    tls: Option<BackendTls>,
    proxy_protocol: Option<ProxyProtocol>,
}

impl Probe {
    /// `None` if the pool has no active check.
    pub fn of(pool: &PoolConfig) -> Option<Self> {
        Some(Self {
            config: pool.health_check.clone()?,
            protocol: pool.protocol,
            tls: pool.tls.clone(),
            proxy_protocol: pool.proxy_protocol,
        })
    }

    /// Also gives the response's fields, which may hold a load report.
    pub async fn run(&self, address: Address) -> (ProbeResult, HeaderMap) {
        let address = address.with_port(self.config.port);
        let (timeout, _permit) = (self.config.timeout, probe_permit().await);
        let deadline = Instant::now() + timeout;
        let result = match tokio::time::timeout_at(deadline, Box::pin(self.check(address))).await {
            Ok(Ok(answered)) => return answered,
            Ok(Err(error)) if upstream::is_local_error(&error) => {
                tracing::debug!(backend = %address, "cannot make a health check: {error}");
                ProbeResult::Void
            }
            Ok(Err(error)) => ProbeResult::Fail(upstream::describe(&error)),
            // A timer that is this late shows that the gateway was too busy to run the check.
            Err(_) if deadline.elapsed() > (timeout / 10).max(MIN_LATENESS) => ProbeResult::Void,
            Err(_) => ProbeResult::Fail(format!("no whole answer within {timeout:?}")),
        };
        (result, HeaderMap::new())
    }

    async fn check(&self, address: Address) -> Result<(ProbeResult, HeaderMap)> {
        let HealthCheckConfig { kind, path, host, statuses, service, plain, .. } = &self.config;
        let as_the_pool = Transport {
            protocol: Some(self.protocol),
            tls: self.tls.as_ref(),
            proxy_header: self.proxy_protocol.map(|version| ProxyHeader { version, client: None }),
        };
        let mut transport = if *plain { Transport::PLAIN } else { as_the_pool };
        let request = match kind {
            ProbeKind::Tcp => {
                upstream::connect_unpooled(&transport.peer(address)?).await?;
                return Ok((ProbeResult::Pass, HeaderMap::new()));
            }
            ProbeKind::Http => ProbeRequest::get(address, path.as_str())?,
            ProbeKind::Grpc => {
                transport.protocol = Some(Protocol::Http2);
                grpc::request(address, service)?
            }
        };
        let response = ProbeRequest { host: host.as_ref(), transport, ..request }.send().await?;
        let result = match kind {
            ProbeKind::Grpc => grpc::judge(&response),
            _ if statuses.contains(response.status) => ProbeResult::Pass,
            _ => ProbeResult::Fail(format!("answered {}", response.status)),
        };
        Ok((result, response.fields))
    }
}
