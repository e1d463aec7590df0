//! A, AAAA and SRV (RFC 2782) records as a source.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use evenkeel_config::{BackendParams, DnsServer, DnsSource, Endpoint, Entry, HostName, Record};
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{self, RData, RecordType};

use super::feed::{Feed, Fixed, jittered};
use super::resolver::{Family, MIN_REFRESH, Resolver, refresh_after};

pub(super) fn open(
    source: &DnsSource,
    default_servers: &[DnsServer],
) -> (Box<dyn Feed>, Arc<Resolver>, Family) {
    let servers = if source.servers.is_empty() { default_servers } else { &source.servers };
    let resolver = Arc::new(Resolver::new(servers, source.tcp));
    let name = source.name.clone();
    let family = match source.record {
        Record::A => Family::Ipv4,
        Record::Aaaa => Family::Ipv6,
        Record::Srv => {
            let feed = SrvFeed { name, resolver: resolver.clone(), wait: Duration::ZERO };
            return (Box::new(feed), resolver, Family::Ipv4ElseIpv6);
        }
    };
    let entry =
        Entry { endpoint: Endpoint::Name(name, source.port()), params: BackendParams::default() };
    (Box::new(Fixed(Some(vec![entry]))), resolver, family)
}

struct SrvFeed {
    name: HostName,
    resolver: Arc<Resolver>,
    wait: Duration,
}

#[async_trait]
impl Feed for SrvFeed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        tokio::time::sleep(std::mem::replace(&mut self.wait, jittered(MIN_REFRESH))).await;
        let Some(lookup) = self.resolver.lookup(&self.name, &[RecordType::SRV]).await? else {
            return Ok(Some(Vec::new()));
        };
        let glue = lookup.additionals().iter().filter(|r| r.record_type() == RecordType::A);
        self.wait = refresh_after(lookup.answers().iter().chain(glue));
        Ok(Some(entries(lookup.answers(), lookup.additionals())))
    }
}

/// Each priority is a rank. Targets that came with their IPv4 addresses need no lookup.
fn entries(answers: &[rr::Record], additionals: &[rr::Record]) -> Vec<Entry> {
    let mut by_priority: BTreeMap<u16, Vec<&SRV>> = BTreeMap::new();
    for record in answers {
        // The target `.` says that the service is not offered.
        if let RData::SRV(srv) = &record.data
            && !srv.target.is_root()
            && srv.port != 0
        {
            by_priority.entry(srv.priority).or_default().push(srv);
        }
    }
    let mut glue: HashMap<_, Vec<_>> = HashMap::new();
    for record in additionals {
        if let RData::A(address) = record.data {
            glue.entry(&record.name).or_default().push(address.0);
        }
    }
    let mut entries = Vec::new();
    for (rank, mut records) in by_priority.into_values().enumerate() {
        // Servers shuffle their answers, and the first entry for an address wins.
        records.sort_by_key(|srv| std::cmp::Reverse(srv.weight));
        // Weight 0 is no drain here: it means "rarely" beside other weights, and "equally" alone.
        let has_zero = records.last().is_some_and(|srv| srv.weight == 0);
        let scale = if has_zero { (u16::MAX / records[0].weight.max(1)).min(100) } else { 1 };
        for srv in records {
            let rank = u8::try_from(rank).unwrap_or(u8::MAX);
            let params = BackendParams {
                weight: (srv.weight * scale).max(1),
                rank,
                ..BackendParams::default()
            };
            let endpoints = match glue.get(&srv.target) {
                Some(ips) => {
                    ips.iter().map(|&ip| Endpoint::Ip(SocketAddr::from((ip, srv.port)))).collect()
                }
                // Some registries put an address where the name belongs.
                None => {
                    let target = srv.target.to_ascii();
                    let ip = target.trim_end_matches('.').parse::<std::net::IpAddr>();
                    let host = ip.map_or(target, |ip| ip.to_string());
                    Vec::from_iter(Endpoint::new(&host, srv.port))
                }
            };
            entries.extend(endpoints.into_iter().map(|endpoint| Entry { endpoint, params }));
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `(priority, weight, target)` to `(endpoint, rank, weight)`; `glued.` comes with an address.
    fn listed(records: &[(u16, u16, &str)]) -> Vec<(String, u8, u16)> {
        let name = |text| rr::Name::from_ascii(text).unwrap();
        let answers: Vec<_> = (records.iter())
            .map(|&(priority, weight, target)| SRV::new(priority, weight, 80, name(target)))
            .map(|srv| rr::Record::from_rdata(name("service."), 5, RData::SRV(srv)))
            .collect();
        let glue =
            rr::Record::from_rdata(name("glued."), 5, RData::A(rr::rdata::A::new(127, 0, 0, 9)));
        let entries = entries(&answers, &[glue]).into_iter();
        entries.map(|e| (e.endpoint.to_string(), e.params.rank, e.params.weight)).collect()
    }

    #[test]
    fn priorities_become_ranks() {
        let expected =
            [("a.:80".into(), 0, 7), ("127.0.0.9:80".into(), 1, 1), ("c.:80".into(), 2, 3)];
        assert_eq!(
            listed(&[(30, 3, "c."), (10, 7, "a."), (20, 0, "GLUED."), (1, 1, ".")]),
            expected
        );
    }

    #[test]
    fn weight_zero_is_rare_but_not_drained() {
        let weights =
            |a, b| listed(&[(0, a, "a."), (0, b, "b.")]).iter().map(|e| e.2).collect::<Vec<_>>();
        assert_eq!(weights(0, 0), [1, 1]);
        assert_eq!(weights(2, 0), [200, 1]);
        assert_eq!(weights(65_535, 0), [65_535, 1]);
    }
}
