//! The `ProxyHttp` service. It makes one attempt on the peer that it is given, and reports how that went.

use std::os::fd::RawFd;

use async_trait::async_trait;
use http::Version;
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::Digest;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, Result};
use pingora_http::RequestHeader;
use pingora_proxy::{FailToProxy, ProxyHttp, Session};

use super::pipe::SharedPipe;
use super::workarounds::RefusedUploadWatch;
use crate::upstream::failures::{failure, http2_not_agreed};

pub struct Hooks;

/// The pipe of the attempt that `session` stands for. It travels in the extensions of the request's head.
fn pipe(session: &Session) -> Result<&SharedPipe> {
    session
        .req_header()
        .extensions
        .get()
        .ok_or_else(|| Error::new_str("the request has no attempt"))
}

#[async_trait]
impl ProxyHttp for Hooks {
    type CTX = ();

    fn new_ctx(&self) {}

    /// Installs no module. The default installs one for compression, which allocates even while it is off.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn upstream_peer(&self, session: &mut Session, (): &mut ()) -> Result<Box<HttpPeer>> {
        pipe(session)?.lock().peer.take().ok_or_else(|| Error::new_str("Pingora may not retry"))
    }

    async fn connected_to_upstream(
        &self,
        session: &mut Session,
        is_reused: bool,
        _: &HttpPeer,
        socket: RawFd,
        _: Option<&Digest>,
        (): &mut (),
    ) -> Result<()> {
        let mut pipe = pipe(session)?.lock();
        pipe.is_reused = Some(is_reused);
        // A connection that the gateway has opened for Pingora, such as a tunnel's, has no descriptor here.
        if pipe.has_body && !pipe.is_backend_http2 && socket >= 0 {
            pipe.refused_upload = Some(RefusedUploadWatch::new(socket));
        }
        Ok(())
    }

    /// Pingora falls back to HTTP/1 if a TLS backend chooses no protocol, but the head has been edited for HTTP/2.
    /// So that counts as a failed connect.
    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        (): &mut (),
    ) -> Result<()> {
        let mut pipe = pipe(session)?.lock();
        if pipe.is_backend_http2 && request.version != Version::HTTP_2 {
            pipe.is_reused = None;
            return Err(http2_not_agreed());
        }
        Ok(())
    }

    /// Leaves the error as it is. The pipeline decides on retries.
    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        _: &mut Session,
        mut error: Box<Error>,
        (): &mut (),
        _: bool,
    ) -> Box<Error> {
        error.set_retry(false);
        error
    }

    async fn fail_to_proxy(
        &self,
        session: &mut Session,
        error: &Error,
        (): &mut (),
    ) -> FailToProxy {
        if let Ok(pipe) = pipe(session) {
            pipe.lock().failure = Some(failure(error));
        }
        // The code is only for Pingora's log, which is off.
        FailToProxy { error_code: 0, can_reuse_downstream: false }
    }

    /// Pingora's lines quote the request and have no rate limit; the policy logs instead.
    fn suppress_error_log(&self, _: &Session, (): &(), _: &Error) -> bool {
        true
    }

    fn fail_to_connect(
        &self,
        _: &mut Session,
        _: &HttpPeer,
        (): &mut (),
        mut error: Box<Error>,
    ) -> Box<Error> {
        error.set_retry(false);
        error
    }
}
