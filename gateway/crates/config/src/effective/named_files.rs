//! A digest of the files that a configuration names, and that only a reload reads again.
//!
//! Listeners' certificates and the files of sources change without a reload, and each gateway may have an admin
//! token of its own, so those are left out. A held certificate changes only with the configuration, so it counts.

use std::collections::HashSet;
use std::sync::Arc;

use crate::values::digest::{Digest, ListDigest};
use crate::{Action, Config};

#[derive(Default, PartialEq)]
pub struct NamedFiles {
    pub digest: Digest,
    pub has_secrets: bool,
}

impl NamedFiles {
    pub fn of(config: &Config) -> Self {
        let mut digest = ListDigest::default();
        let mut add = |bytes: &[u8]| digest.add(bytes);
        // Many routes may share what was read from one file, and that is digested once.
        let (mut seen_pages, mut seen_users) = (HashSet::new(), HashSet::new());
        let answers = config.routes.iter().filter_map(|route| match &route.action {
            Action::Respond(page) => Some(page),
            _ => None,
        });
        let error_pages = config.routes.iter().flat_map(|route| route.error_pages.values());
        let pages = answers.chain(error_pages).chain(config.error_pages.values());
        for contents in pages.filter_map(|page| page.contents.as_ref()) {
            if seen_pages.insert(contents.as_ptr()) {
                add(contents);
            }
        }
        for basic in config.routes.iter().filter_map(|route| route.basic_auth.as_ref()) {
            if seen_users.insert(Arc::as_ptr(&basic.users)) {
                add(basic.users.sorted_lines().as_bytes());
            }
        }
        let mut has_secrets = !seen_pages.is_empty() || !seen_users.is_empty();
        for pool in config.pools.values() {
            if let Some(key) = pool.sticky.as_ref().and_then(|sticky| sticky.secret_key()) {
                add(key);
                has_secrets = true;
            }
        }
        let of_pools = config.pools.values().flat_map(|pool| &pool.tls);
        for tls in of_pools.chain(config.server.store.iter().flat_map(|store| &store.tls)) {
            if let Some(bundle) = &tls.loaded.ca {
                add(&bundle.fingerprint);
            }
            if let Some(identity) = &tls.loaded.identity {
                add(&ListDigest::of(&identity.certified_key.cert));
            }
        }
        if let Some(acme) = &config.acme {
            add(&ListDigest::of(&acme.roots));
        }
        let listeners = config.listeners.iter().flat_map(|listener| &listener.tls);
        let admin = config.admin.iter().flat_map(|admin| &admin.tls);
        for tls in listeners.chain(admin).chain(&config.metrics.tls) {
            if let Some(authorities) = &tls.client_ca_digest {
                add(authorities);
            }
            if tls.is_held {
                tls.loaded.iter().flat_map(|loaded| &loaded.key.cert).for_each(|der| add(der));
            }
        }
        Self { digest: digest.finish(), has_secrets }
    }
}
