//! The key sources that one configuration names.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{Config, RouteConfig};

use crate::tokens::key_source::KeySource;

/// One source for each location, by the location's ID.
pub struct KeySources(BTreeMap<String, Arc<KeySource>>);

impl KeySources {
    /// A location that `previous` has too keeps its source, with its keys and the tokens that they remember.
    pub(crate) fn of(config: &Config, previous: Option<&Self>) -> Self {
        let mut sources = BTreeMap::new();
        for jwt in config.routes.iter().filter_map(|route| route.jwt.as_deref()) {
            sources.entry(jwt.jwks.id()).or_insert_with_key(|id| {
                let kept = previous.and_then(|previous| previous.get(id)).cloned();
                kept.unwrap_or_else(|| Arc::new(KeySource::new(jwt.jwks.clone())))
            });
        }
        Self(sources)
    }

    pub fn get(&self, id: &str) -> Option<&Arc<KeySource>> {
        self.0.get(id)
    }

    /// `None` for a route without `jwt`.
    pub fn of_route(&self, route: &RouteConfig) -> Option<&Arc<KeySource>> {
        self.get(&route.jwt.as_ref()?.jwks.id())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<KeySource>> {
        self.0.values()
    }
}
