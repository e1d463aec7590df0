//! A request's wait in its pool's queue.

use evenkeel_config::Address;
use evenkeel_policy::Attempts;
use evenkeel_policy::message::{Fields, decimal};
use pingora_core::{Error, Result};
use pingora_proxy::Session;

use crate::upstream::failures;

/// A body up to this size fits Pingora's retry buffer, from which an attempt then sends it.
const MAX_BUFFERED_BYTES: u64 = 32 << 10;

pub async fn wait_for_backend(session: &mut Session, attempts: &mut Attempts) -> Result<Address> {
    tokio::select! {
        biased;
        error = until_disconnect(session) => Err(error.into_down()),
        address = attempts.wait_for_backend() => address.map_err(failures::error),
    }
}

/// A disconnect shows only behind the body, so a small body is read meanwhile.
async fn until_disconnect(session: &mut Session) -> Box<Error> {
    let length = session.req_header().headers.value("content-length").and_then(decimal);
    if !session.is_body_done() && length.is_none_or(|length| length > MAX_BUFFERED_BYTES) {
        return std::future::pending().await;
    }
    session.enable_retry_buffering();
    loop {
        let expects_none = session.is_body_done();
        if let Err(error) = session.read_body_or_idle(expects_none).await {
            return error;
        }
    }
}
