//! One check of one backend, always on a new connection: that is what a request may need too.

use std::net::SocketAddr;
use std::sync::LazyLock;

use http::HeaderMap;
use pingora_core::Result;
use pingora_core::connectors::TransportConnector;

use super::grpc;
use crate::config::{HealthCheckConfig, PoolConfig, ProbeKind, Protocol};
use crate::upstream::{self, Inquiry};

static TCP: LazyLock<TransportConnector> = LazyLock::new(|| TransportConnector::new(None));

pub(super) enum Outcome {
    Pass,
    Fail(String),
    /// The gateway could not make the check, which says nothing about the backend.
    Void,
}

#[derive(PartialEq)]
pub(super) struct Probe {
    pub config: HealthCheckConfig,
    protocol: Protocol,
}

impl Probe {
    /// `None` if the pool has no active check.
    pub fn of(pool: &PoolConfig) -> Option<Self> {
        Some(Self { config: pool.health_check.clone()?, protocol: pool.protocol })
    }

    /// Also gives the response's fields, which may hold a load report.
    pub async fn run(&self, mut address: SocketAddr) -> (Outcome, HeaderMap) {
        address.set_port(self.config.port.unwrap_or(address.port()));
        let timeout = self.config.timeout;
        let outcome = match tokio::time::timeout(timeout, self.check(address)).await {
            Ok(Ok(answered)) => return answered,
            Ok(Err(error)) if upstream::is_own_trouble(&error) => Outcome::Void,
            Ok(Err(error)) => Outcome::Fail(upstream::describe(&error)),
            Err(_) => Outcome::Fail(format!("no whole answer within {timeout:?}")),
        };
        (outcome, HeaderMap::new())
    }

    async fn check(&self, address: SocketAddr) -> Result<(Outcome, HeaderMap)> {
        let HealthCheckConfig { kind, path, host, statuses, service, .. } = &self.config;
        let inquiry = match kind {
            ProbeKind::Tcp => {
                TCP.new_stream(&upstream::plain_peer(address, Protocol::Http1)).await?;
                return Ok((Outcome::Pass, HeaderMap::new()));
            }
            ProbeKind::Http => {
                Inquiry { protocol: self.protocol, ..Inquiry::get(address, path.as_str())? }
            }
            ProbeKind::Grpc => grpc::inquiry(address, service)?,
        };
        let answer = Inquiry { host: host.as_ref(), ..inquiry }.send().await?;
        let outcome = match kind {
            ProbeKind::Grpc => grpc::judge(&answer),
            _ if statuses.contains(answer.status) => Outcome::Pass,
            _ => Outcome::Fail(format!("answered {}", answer.status)),
        };
        Ok((outcome, answer.fields))
    }
}
