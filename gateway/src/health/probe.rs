//! One check of one backend, always on a new connection: that is what a request may need too.

use std::net::SocketAddr;
use std::sync::LazyLock;

use http::header::{CONNECTION, HOST, USER_AGENT};
use pingora_core::connectors::TransportConnector;
use pingora_core::connectors::http::Connector;
use pingora_core::{Error, Result};
use pingora_http::RequestHeader;

use super::grpc;
use crate::config::{HealthCheckConfig, ProbeKind};
use crate::upstream;

pub(super) static HTTP: LazyLock<Connector> = LazyLock::new(|| Connector::new(None));
static TCP: LazyLock<TransportConnector> = LazyLock::new(|| TransportConnector::new(None));

pub(super) enum Outcome {
    Pass,
    Fail(String),
    /// The gateway could not make the check, which says nothing about the backend.
    Void,
}

pub(super) struct Probe(HealthCheckConfig);

impl Probe {
    pub fn new(config: HealthCheckConfig) -> Self {
        Self(config)
    }

    pub async fn run(&self, mut address: SocketAddr) -> Outcome {
        address.set_port(self.0.port.unwrap_or(address.port()));
        match tokio::time::timeout(self.0.timeout, self.check(address)).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) if upstream::is_own_trouble(&error) => Outcome::Void,
            Ok(Err(error)) => Outcome::Fail(upstream::describe(&error)),
            Err(_) => Outcome::Fail(format!("no whole answer within {:?}", self.0.timeout)),
        }
    }

    async fn check(&self, address: SocketAddr) -> Result<Outcome> {
        match self.0.kind {
            ProbeKind::Tcp => {
                TCP.new_stream(&upstream::plain_peer(address)).await.map(|_| Outcome::Pass)
            }
            ProbeKind::Http => self.get(address).await,
            ProbeKind::Grpc => {
                grpc::check(address, self.request("POST", grpc::PATH, address)?, &self.0.service)
                    .await
            }
        }
    }

    fn request(&self, method: &str, path: &str, address: SocketAddr) -> Result<RequestHeader> {
        let mut request = RequestHeader::build(method, path.as_bytes(), None)?;
        match &self.0.host {
            Some(host) => request.insert_header(HOST, host)?,
            None => request.insert_header(HOST, address.to_string())?,
        }
        request.insert_header(USER_AGENT, upstream::USER_AGENT)?;
        Ok(request)
    }

    async fn get(&self, address: SocketAddr) -> Result<Outcome> {
        let mut request = self.request("GET", self.0.path.as_str(), address)?;
        request.insert_header(CONNECTION, "close")?;
        let (mut session, _) = HTTP.get_http_session(&upstream::plain_peer(address)).await?;
        session.write_request_header(Box::new(request)).await?;
        session.finish_request_body().await?;
        let status = loop {
            session.read_response_header().await?;
            let head = session.response_header().ok_or_else(|| Error::new_str("no response"))?;
            if !head.status.is_informational() || head.status == 101 {
                break head.status.as_u16();
            }
        };
        if !self.0.statuses.contains(status) {
            return Ok(Outcome::Fail(format!("answered {status}")));
        }
        // Closing on a body that is still being written makes backends log a reset.
        let mut read = 0;
        while read < MAX_BODY_BYTES
            && let Some(chunk) = session.read_response_body().await?
        {
            read += chunk.len();
        }
        Ok(Outcome::Pass)
    }
}

/// How much of a check's response is read.
pub(super) const MAX_BODY_BYTES: usize = 64 << 10;
