//! Which of a listener's certificates a name falls under.

use std::collections::HashMap;

use crate::server::certificate::{Certificate, CertificateFiles};
use crate::values::HostName;
use crate::values::host_pattern::HostPattern;

/// The names of a listener's certificates. Each leads to indexes of `certificates`, in their order. The names of
/// `acme` have the indexes that follow those.
#[derive(Debug, Default)]
pub struct CertificateNames {
    exact: HashMap<String, Entries>,
    /// The wildcards, by their domains.
    under: HashMap<String, Entries>,
    /// The entries whose `host` is `*`.
    any: Vec<usize>,
}

/// The entries for one name or wildcard.
#[derive(Debug, Default)]
struct Entries {
    by_host: Vec<usize>,
    /// The entries without `host` whose certificate has the name.
    by_own_name: Vec<usize>,
}

impl CertificateNames {
    /// `loaded` holds the certificate of each of `files`.
    pub fn new(files: &[CertificateFiles], loaded: &[Certificate], acme: &[HostName]) -> Self {
        let mut all = Self::default();
        for (index, (files, certificate)) in files.iter().zip(loaded).enumerate() {
            match &files.host {
                Some(HostPattern::Exact(name)) => {
                    all.exact.entry(name.clone()).or_default().by_host.push(index);
                }
                Some(HostPattern::Under(domain)) => {
                    all.under.entry(domain.clone()).or_default().by_host.push(index);
                }
                Some(HostPattern::Any | HostPattern::BeforeAll) => all.any.push(index),
                None => certificate.names.iter().for_each(|name| all.add_own_name(name, index)),
            }
        }
        for (index, name) in (files.len()..).zip(acme) {
            all.add_own_name(name.as_str().trim_end_matches('.'), index);
        }
        all
    }

    fn add_own_name(&mut self, name: &str, index: usize) {
        let entries = match name.strip_prefix("*.") {
            Some(domain) => self.under.entry(domain.into()),
            None => self.exact.entry(name.into()),
        };
        entries.or_default().by_own_name.push(index);
    }

    /// The entries that may serve `name`, which must be in lower case. They are those that fit it most exactly.
    /// If these fit by the certificates' own names, the ones with a wildcard for it follow, as stand-ins for an
    /// expired certificate.
    pub fn candidates(&self, name: &str) -> impl Iterator<Item = usize> {
        let name = name.trim_end_matches('.');
        let is_own_name = self.exact.get(name).is_some_and(|exact| exact.by_host.is_empty());
        let wildcard = name.split_once('.').and_then(|(_, parent)| self.under.get(parent));
        let stand_ins =
            wildcard.filter(|_| is_own_name).into_iter().flat_map(|own| &own.by_own_name);
        self.most_exact(name).iter().chain(stand_ins).copied()
    }

    /// The entries whose `host` is `*`.
    pub fn for_any_name(&self) -> &[usize] {
        &self.any
    }

    /// Whether `host` falls under some entries, and the connection's `server_name` under none of those. Both must be
    /// in lower case.
    pub fn is_misdirected(&self, server_name: &str, host: &str) -> bool {
        let [of_connection, of_host] =
            [server_name, host].map(|name| self.most_exact(name.trim_end_matches('.')));
        !of_host.is_empty() && !of_host.iter().any(|entry| of_connection.contains(entry))
    }

    /// Of two equal patterns, a `host` wins over a certificate's own name. A certificate's own wildcard covers only one
    /// label.
    fn most_exact(&self, name: &str) -> &[usize] {
        let mut domains = name.match_indices('.').map(|(dot, _)| self.under.get(&name[dot + 1..]));
        let nearest = [self.exact.get(name), domains.next().flatten()].into_iter().flatten();
        let nearest = nearest.flat_map(|entries| [&entries.by_host, &entries.by_own_name]);
        let wider = domains.flatten().map(|entries| &entries.by_host);
        nearest.chain(wider).find(|entries| !entries.is_empty()).unwrap_or(&self.any)
    }
}
