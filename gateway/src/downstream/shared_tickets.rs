//! Session tickets that resume on every gateway with the same secret.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::Utc;
use evenkeel_config::{ClientAuth, ListDigest, ListenerTls, TlsVersion};
use rustls::server::ProducesTickets;

use crate::certificates::{ClientRules, TICKET_LIFETIME, TicketFile};

/// One listener's use of the shared secret. A resumed client shows no certificate, so its ticket opens only on a
/// listener with the same rules for clients.
#[derive(Debug)]
pub(super) struct SharedTickets {
    file: Arc<TicketFile>,
    rules: ClientRules,
}

impl SharedTickets {
    pub fn new(file: &Arc<TicketFile>, tls: &ListenerTls) -> Self {
        Self { file: file.clone(), rules: client_rules(tls) }
    }
}

impl ProducesTickets for SharedTickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        TICKET_LIFETIME
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.file.keys()?.seal(&self.rules, session, Utc::now().timestamp())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.file.keys()?.open(&self.rules, ticket, Utc::now().timestamp())
    }
}

/// Digests what the verifier of clients is built from. The result is the same on every machine and in every build,
/// whatever the files' names and the order of the CAs. Revocation lists change without a reload, so
/// `client_expiry` ties each session to their content.
fn client_rules(tls: &ListenerTls) -> ClientRules {
    let mut digest = ListDigest::default();
    let mut add = |bytes: &[u8]| digest.add(bytes);
    add(match tls.min_version {
        TlsVersion::V1_2 => b"1.2",
        TlsVersion::V1_3 => b"1.3",
    });
    if let Some(roots) = &tls.client_roots {
        add(match tls.client_auth {
            Some(ClientAuth::Required) | None => b"required",
            Some(ClientAuth::Optional) => b"optional",
            Some(ClientAuth::Unverified) => b"unverified",
        });
        add(&[tls.revocations.is_some().into()]);
        let authorities: BTreeSet<[&[u8]; 3]> = (roots.roots.iter())
            .map(|ca| {
                let constraints = ca.name_constraints.as_deref().unwrap_or_default();
                [&*ca.subject, &*ca.subject_public_key_info, constraints]
            })
            .collect();
        authorities.into_iter().flatten().for_each(add);
    }
    digest.finish()
}
