//! NTLM and Negotiate authenticate a connection, not a request. So once a client has sent either to a pool,
//! its connection is bound to one backend there, over connections that no other client gets.

use std::sync::Arc;

use evenkeel_config::Address;
use parking_lot::Mutex;

use crate::protocol::message::Fields;

/// The backend in each pool that one client connection is bound to.
pub struct ConnectionAffinity {
    /// Sets its backend connections apart from all others.
    pub group: u64,
    by_pool: Mutex<Vec<(Arc<str>, Address)>>,
}

impl ConnectionAffinity {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { group: rand::random(), by_pool: Mutex::default() })
    }

    pub(crate) fn backend_in(&self, pool: &str) -> Option<Address> {
        self.by_pool.lock().iter().find(|(own, _)| **own == *pool).map(|&(_, backend)| backend)
    }

    pub(crate) fn bind(&self, pool: &str, backend: Address) {
        let mut by_pool = self.by_pool.lock();
        match by_pool.iter_mut().find(|(own, _)| **own == *pool) {
            Some((_, earlier)) => *earlier = backend,
            None => by_pool.push((pool.into(), backend)),
        }
    }
}

pub fn authenticates_connection(fields: &(impl Fields + ?Sized)) -> bool {
    fields.values_of("authorization").any(is_for_connection)
}

/// `credentials` is the value of an `Authorization` field.
pub fn is_for_connection(credentials: &[u8]) -> bool {
    let credentials = credentials.trim_ascii_start();
    ["ntlm", "negotiate", "kerberos"].iter().any(|scheme| {
        credentials.get(..scheme.len()).is_some_and(|s| s.eq_ignore_ascii_case(scheme.as_bytes()))
    })
}
