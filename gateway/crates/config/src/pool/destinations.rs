//! Which pools lead to the same backends, and so are one destination for guards and identity headers.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::PoolConfig;
use crate::pool::sources::SourceConfig;
use crate::values::Endpoint;

/// A number for one list of static backends or one discovery source, within one configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DestinationId(usize);

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Backends(BTreeSet<&'a Endpoint>),
    Source(String),
    Pool(&'a str),
}

/// The destinations of each pool. Two pools are one destination if they have one in common.
pub(crate) fn by_pool(pools: &BTreeMap<String, PoolConfig>) -> HashMap<String, Vec<DestinationId>> {
    let (mut ids, mut by_pool) = (HashMap::new(), HashMap::new());
    for (name, pool) in pools {
        let mut keys: Vec<_> = pool.discovery.iter().map(|own| Key::Source(subject(own))).collect();
        if !pool.backends.is_empty() {
            keys.push(Key::Backends(pool.backends.iter().map(|entry| &entry.endpoint).collect()));
        } else if keys.is_empty() {
            keys.push(Key::Pool(name));
        }
        let own = keys.into_iter().map(|key| {
            let next = DestinationId(ids.len());
            *ids.entry(key).or_insert(next)
        });
        by_pool.insert(name.clone(), own.collect());
    }
    by_pool
}

/// What a source asks for, without the settings that say how. It may hold a secret.
fn subject(source: &SourceConfig) -> String {
    match source {
        SourceConfig::File(file) => format!("file {:?}", (&file.path, file.port)),
        SourceConfig::Http(http) => {
            format!("http {:?}", (http.url.with_path(&[]).as_str(), http.port))
        }
        SourceConfig::Dns(dns) => format!("dns {:?}", (&dns.name, dns.port)),
        SourceConfig::Consul(own) => {
            format!(
                "consul {:?}",
                (own.address.with_path(&[]).as_str(), &own.service, &own.datacenter, &own.tag)
            )
        }
        SourceConfig::Kubernetes(own) => {
            format!("kubernetes {:?}", (&own.kubeconfig, &own.namespace, &own.service, &own.port))
        }
    }
}
