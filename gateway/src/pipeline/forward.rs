//! The one loop of attempts, for clients' requests and subrequests, on either driver.

use std::pin::pin;

use evenkeel_config::Protocol;
use evenkeel_policy::message::NoEdits;
use evenkeel_policy::{Attempts, EditedHead, Failure, FailureKind, FailurePoint};
use futures::future::Either;
use tokio::time::Instant;

use super::exchange::{Exchange, unless_client_leaves};
use super::outgoing::{DriverHead, Outgoing};
use super::relay::{Ending, Relay};
use super::resources::Pipeline;
use super::total_timeout::within_total_timeout;
use super::upload::Upload;
use crate::batch::after_ready_tasks;
use crate::downstream::Client;
use crate::driver::fast::{FastDriver, Http2Driver};
use crate::driver::pingora::PingoraDriver;
use crate::driver::{BackendStream, Driver, OutgoingHead, Tunnel};

impl Pipeline {
    /// Forwards a request within its `timeouts.total`, and relays the response to the client. Gives the
    /// backend's connection if that has switched protocols. `now` need only be recent.
    pub(super) async fn forward(
        &self,
        exchange: &mut Exchange<'_, impl Client>,
        attempts: &mut Attempts,
        Outgoing { head, upload }: &mut Outgoing,
        now: Instant,
    ) -> Result<Option<Box<Tunnel>>, Failure> {
        let deadline = attempts.deadline;
        let result = {
            let forward = pin!(match head {
                // A request fails over only between pools of one protocol.
                DriverHead::Fast(head) if attempts.config.protocol == Protocol::Http2 => {
                    let driver = Http2Driver::new(&self.multiplexed_connections, head);
                    Either::Right(Either::Left(make_attempts(
                        driver, exchange, attempts, upload, now,
                    )))
                }
                DriverHead::Fast(head) => {
                    let driver = FastDriver { idle: &self.idle_connections, head };
                    Either::Left(make_attempts(driver, exchange, attempts, upload, now))
                }
                DriverHead::Pingora(head) => {
                    let driver = PingoraDriver { proxy: &self.pingora, head };
                    // Boxed, so that a request on the fast path does not carry its state.
                    let forward = Box::pin(make_attempts(driver, exchange, attempts, upload, now));
                    Either::Right(Either::Right(forward))
                }
            });
            within_total_timeout(deadline, forward).await
        };
        if result.as_ref().is_err_and(|failure| failure.kind == FailureKind::TotalTimeout) {
            attempts.record_total_timeout();
        }
        result
    }
}

/// Makes attempts until one has relayed a whole response, or the policy allows no other.
async fn make_attempts<D: Driver>(
    mut driver: D,
    exchange: &mut Exchange<'_, impl Client>,
    attempts: &mut Attempts,
    upload: &mut Upload,
    mut now: Instant,
) -> Result<Option<Box<Tunnel>>, Failure> {
    loop {
        let address = match attempts.next_backend(now)? {
            Some(address) => address,
            None => {
                let address =
                    Box::pin(unless_client_leaves(exchange.client, attempts.wait_for_backend()))
                        .await??;
                now = Instant::now();
                address
            }
        };
        if let Some(head) = attempts.head_after_failover() {
            replace_head(&mut driver, upload, &head)?;
        }
        upload.rewind(exchange.client);
        let connected = match driver.prepare_attempt(address, attempts, &mut upload.bytes, now) {
            Some(idle) => {
                if !D::BATCHES_WRITES {
                    after_ready_tasks().await;
                }
                Ok((idle, true))
            }
            None => {
                let connect = Box::pin(driver.connect(address, attempts, upload.has_body()));
                Box::pin(unless_client_leaves(exchange.client, connect)).await?
            }
        };
        let (failure, point) = match connected {
            Err(failure) => (failure, FailurePoint::Connecting),
            Ok((mut backend, is_reused)) => {
                attempts.connected(is_reused);
                match (Relay { exchange, backend: &mut backend, attempts, upload }).run().await {
                    Ok(Ending::Complete) => {
                        backend.release(attempts);
                        return Ok(None);
                    }
                    Ok(Ending::UploadCutShort) => return Ok(None),
                    Ok(Ending::Switched) => return Ok(backend.into_tunnel().map(Box::new)),
                    Err(failure) => {
                        let client = &exchange.client;
                        let can_be_resent =
                            upload.is_replayable() && client.outcome().status.is_none();
                        (
                            failure,
                            FailurePoint::Sent {
                                can_be_resent,
                                was_uploading: !client.is_body_done(),
                            },
                        )
                    }
                }
            }
        };
        now = Instant::now();
        if !attempts.record_failure_and_decide_retry(&failure, point, now) {
            return Err(failure);
        }
    }
}

/// Makes `head` that of the request's further attempts.
#[cold]
fn replace_head(
    driver: &mut impl Driver,
    upload: &mut Upload,
    head: &EditedHead,
) -> Result<(), Failure> {
    let request = head.view();
    let outgoing = OutgoingHead {
        request: &request,
        target: request.target,
        edits: &NoEdits,
        lacks_host: head.lacks_host,
        is_traced: head.is_traced,
        is_tunnel: head.is_tunnel,
    };
    if let Some(bytes) = driver.replace_head(&outgoing)? {
        upload.replace_head(bytes);
    }
    Ok(())
}
