//! What a reload or an upgrade must not lose of the keys in force.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use evenkeel_policy::Router;
use serde::{Deserialize, Serialize};

use crate::jwks::reader::KeyReaders;

/// The keys that a generation has, and the routes that they serve. An upgrade sends this to the new process.
#[derive(Default, Serialize, Deserialize)]
pub struct KeyHandover {
    /// Each key set as it was read, by the ID of its location.
    documents: BTreeMap<String, String>,
    /// The identities of the routes that have a usable key.
    routes: BTreeSet<String>,
}

impl KeyHandover {
    pub fn of(router: &Router) -> Self {
        let sources = &router.key_sources;
        let documents = sources.iter().filter_map(|source| {
            Some((source.location.id(), String::from_utf8(source.document()?).ok()?))
        });
        let routes =
            router.config.routes.iter().filter(|route| {
                sources.of_route(route).is_some_and(|source| source.usable_keys() > 0)
            });
        Self {
            documents: documents.collect(),
            routes: routes.map(|route| route.identity().into()).collect(),
        }
    }

    /// Gives the keys to the sources of `next` that have none yet, and waits for the first reads. Fails if a
    /// route that has keys would get a new location that gives it none, as after a mistake in a URL.
    pub async fn pass_to(&self, next: &Router, readers: &KeyReaders) -> anyhow::Result<()> {
        for (id, document) in &self.documents {
            if let Some(source) = next.key_sources.get(id) {
                source.restore(document.clone().into());
            }
        }
        readers.first_reads().await;
        for route in &next.config.routes {
            if let Some(source) = next.key_sources.of_route(route)
                && source.usable_keys() == 0
                && !self.documents.contains_key(&source.location.id())
                && self.routes.contains(route.identity())
            {
                let why = source.problem().unwrap_or_else(|| "no answer".into());
                bail!(
                    "route {route} has keys, and would have none from {} ({why})",
                    source.location
                );
            }
        }
        Ok(())
    }
}
