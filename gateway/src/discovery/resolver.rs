//! DNS lookups that tell "there is no such record" from "nobody knows right now".

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use evenkeel_config::{DnsServer, HostName};
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, Record, RecordType};
use hickory_resolver::{Hosts, TokioResolver, system_conf};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::feed::jittered;

/// Bounds on a TTL. Consul serves 0, and a day-long TTL should not hide a move for a day.
pub(super) const MIN_REFRESH: Duration = Duration::from_secs(1);
const MAX_REFRESH: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long `/etc/resolv.conf` and `/etc/hosts` are trusted before they are read again.
const SETUP_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Ipv4,
    Ipv6,
    /// One family, so that a dual-stack machine is one backend and not two.
    Ipv4ElseIpv6,
}

pub(super) struct Resolver {
    /// Empty for the system's, with its search list.
    servers: Vec<DnsServer>,
    tcp_only: bool,
    setup: Mutex<Option<Arc<Setup>>>,
}

struct Setup {
    client: TokioResolver,
    hosts: Hosts,
    search: Vec<Name>,
    ndots: usize,
    made: Instant,
}

impl Resolver {
    pub fn new(servers: &[DnsServer], tcp_only: bool) -> Self {
        Self { servers: servers.to_vec(), tcp_only, setup: Mutex::default() }
    }

    /// The addresses, sorted, and when to ask again. None means that the name really has none.
    pub async fn addresses(
        &self,
        name: &HostName,
        family: Family,
    ) -> anyhow::Result<(Vec<IpAddr>, Duration)> {
        let types: &[RecordType] = match family {
            Family::Ipv4 => &[RecordType::A],
            Family::Ipv6 => &[RecordType::AAAA],
            Family::Ipv4ElseIpv6 => &[RecordType::A, RecordType::AAAA],
        };
        let Some(lookup) = self.lookup(name, types).await? else {
            return Ok((Vec::new(), jittered(2 * MIN_REFRESH)));
        };
        let mut addresses: Vec<_> =
            lookup.answers().iter().filter_map(|record| record.data.ip_addr()).collect();
        addresses.sort_unstable();
        Ok((addresses, refresh_after(lookup.answers())))
    }

    /// The records of the first of `types` that the name has; `None` if it has none.
    ///
    /// The search list is walked here. Hickory would go on past a timeout or SERVFAIL, and report
    /// the next suffix's NXDOMAIN as if the name were gone.
    pub async fn lookup(
        &self,
        name: &HostName,
        types: &[RecordType],
    ) -> anyhow::Result<Option<Lookup>> {
        let setup = self.setup()?;
        let name = Name::from_ascii(name.as_str())?;
        let in_hosts = |&kind| setup.hosts.lookup_static_host(&Query::query(name.clone(), kind));
        if let Some(lookup) = types.iter().find_map(in_hosts) {
            return Ok(Some(lookup));
        }
        for candidate in setup.candidates(&name) {
            for &kind in types {
                match setup.client.lookup(candidate.clone(), kind).await {
                    Ok(lookup) if lookup.answers().iter().any(|r| r.record_type() == kind) => {
                        return Ok(Some(lookup));
                    }
                    Err(error) if error.is_nx_domain() => break,
                    Err(error) if !error.is_no_records_found() => return Err(error.into()),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    fn setup(&self) -> anyhow::Result<Arc<Setup>> {
        let mut current = self.setup.lock();
        if let Some(setup) = current.as_ref().filter(|setup| setup.made.elapsed() < SETUP_LIFE) {
            return Ok(setup.clone());
        }
        let (config, mut options) = if self.servers.is_empty() {
            system_conf::read_system_conf().context("cannot use /etc/resolv.conf")?
        } else {
            let servers = self.servers.iter().map(|&DnsServer(address)| {
                let mut server = NameServerConfig::udp_and_tcp(address.ip());
                server.connections.iter_mut().for_each(|c| c.port = address.port());
                server
            });
            (ResolverConfig::from_name_servers(servers.collect()), ResolverOpts::default())
        };
        let (domain, mut search, mut servers) = config.into_parts();
        if search.is_empty() {
            search.extend(domain);
        }
        if self.tcp_only {
            for server in &mut servers {
                server.connections.retain(|c| c.protocol.to_protocol().is_stream());
            }
        }
        // Callers keep answers for as long as they are good, so a cache could only make them older.
        options.cache_size = 0;
        options.use_hosts_file = ResolveHosts::Never;
        (options.timeout, options.attempts) = (TIMEOUT, 1);
        let ndots = options.ndots;
        let config = ResolverConfig::from_name_servers(servers);
        let client = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()?;
        let hosts = Hosts::from_system().unwrap_or_default();
        let setup = Setup { client, hosts, search, ndots, made: Instant::now() };
        Ok(current.insert(Arc::new(setup)).clone())
    }
}

impl Setup {
    /// The full names to try, in the order of resolv.conf(5).
    fn candidates(&self, name: &Name) -> Vec<Name> {
        if name.is_fqdn() {
            return vec![name.clone()];
        }
        let suffixed =
            self.search.iter().filter_map(|suffix| name.clone().append_domain(suffix).ok());
        let mut candidates: Vec<Name> = suffixed.collect();
        let mut bare = name.clone();
        bare.set_fqdn(true);
        let is_first = usize::from(name.num_labels()) > self.ndots;
        candidates.insert(if is_first { 0 } else { candidates.len() }, bare);
        candidates
    }
}

pub(super) fn refresh_after<'a>(records: impl IntoIterator<Item = &'a Record>) -> Duration {
    let ttl = records.into_iter().map(|record| record.ttl).min().unwrap_or(0);
    jittered(Duration::from_secs(ttl.into()).clamp(MIN_REFRESH, MAX_REFRESH))
}
