//! Which pools lead to the same backends, and so are one destination for guards and identity headers.

use super::PoolConfig;
use crate::pool::sources::SourceConfig;
use crate::values::digest::sha256;

/// A digest of one list of static backends or one discovery source. It is the same in every configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DestinationId([u8; 16]);

/// The destinations of a pool whose backends are sorted. Two pools are one destination if they have one in common.
pub(crate) fn of(pool: &PoolConfig) -> Vec<DestinationId> {
    let endpoints: Vec<_> = pool.backends.iter().map(|entry| &entry.endpoint).collect();
    let listed = (!endpoints.is_empty()).then(|| format!("backends {endpoints:?}"));
    let id = |subject: String| {
        let digest = sha256(subject.as_bytes());
        DestinationId(std::array::from_fn(|at| digest[at]))
    };
    pool.discovery.iter().map(subject).chain(listed).map(id).collect()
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
