//! Holds the connections that Pingora opens to the budget of descriptors.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use parking_lot::Mutex;
use pingora_core::Result;
use pingora_core::connectors::L4Connect;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream;
use pingora_core::upstreams::peer::{HttpPeer, Tracer, Tracing};

use super::failures;
use crate::descriptors::Descriptor;

/// Reserves a descriptor for a connection to `peer`, in case Pingora has none to reuse. With none to
/// spare, `peer` is limited to reuse, and otherwise fails with [`failures::no_descriptor`].
///
/// A new connection takes the reserved descriptor over, and is in `count` for as long as it is open.
/// The result frees an unused descriptor when dropped, so keep it until the connect has ended.
pub fn reserve_descriptor(peer: &mut HttpPeer, count: Option<Arc<AtomicUsize>>) -> Reservation {
    let reserved = Descriptor::for_request();
    if reserved.is_none() {
        peer.options.custom_l4 = Some(Arc::new(RefusingConnector));
    }
    let reserved = Arc::new(Mutex::new(reserved));
    let tracer = ConnectionTracer { reserved: reserved.clone(), held: Mutex::default(), count };
    peer.options.tracer = Some(Tracer(Box::new(tracer)));
    Reservation(reserved)
}

/// A descriptor that is set aside for a connection which may be opened.
pub struct Reservation(Arc<Mutex<Option<Descriptor>>>);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

/// Pingora gives each new connection a clone of the peer's tracer, and drops it with the socket.
#[derive(Debug)]
struct ConnectionTracer {
    reserved: Arc<Mutex<Option<Descriptor>>>,
    held: Mutex<Option<Descriptor>>,
    count: Option<Arc<AtomicUsize>>,
}

impl Tracing for ConnectionTracer {
    fn on_connected(&self) {
        let reserved = self.reserved.lock().take();
        *self.held.lock() = Some(reserved.unwrap_or_else(Descriptor::regardless_of_budget));
        if let Some(count) = &self.count {
            count.fetch_add(1, Relaxed);
        }
    }

    fn on_disconnected(&self) {
        if let Some(count) = &self.count {
            count.fetch_sub(1, Relaxed);
        }
    }

    fn boxed_clone(&self) -> Box<dyn Tracing> {
        let (reserved, count) = (self.reserved.clone(), self.count.clone());
        Box::new(Self { reserved, held: Mutex::default(), count })
    }
}

#[derive(Debug)]
struct RefusingConnector;

#[async_trait]
impl L4Connect for RefusingConnector {
    async fn connect(&self, _: &SocketAddr) -> Result<Stream> {
        Err(failures::no_descriptor())
    }
}
