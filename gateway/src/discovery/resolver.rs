//! DNS lookups that tell "there is no such record" from "nobody knows right now".

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use evenkeel_config::{DnsServer, HostName, MAX_BACKENDS};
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
const RESOLV_CONF: &str = "/etc/resolv.conf";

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
    tcp_setup: Mutex<Option<Arc<Setup>>>,
    /// What each name came to with its search suffix, when it was last found.
    full_names: Mutex<HashMap<Name, Name>>,
}

struct Setup {
    /// One for each server, in order.
    clients: Vec<TokioResolver>,
    hosts: Hosts,
    search: Vec<Name>,
    ndots: usize,
    made: Instant,
}

impl Resolver {
    pub fn new(servers: &[DnsServer], tcp_only: bool) -> Self {
        Self {
            servers: servers.to_vec(),
            tcp_only,
            setup: Mutex::default(),
            tcp_setup: Mutex::default(),
            full_names: Mutex::default(),
        }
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
    pub async fn lookup(
        &self,
        name: &HostName,
        types: &[RecordType],
    ) -> anyhow::Result<Option<Lookup>> {
        // Consul cuts an answer over UDP to a few records, and by default does not mark it as truncated.
        let is_consuls = name.as_str().trim_end_matches('.').ends_with(".consul");
        let setup = self.setup(self.tcp_only || is_consuls)?;
        let name = Name::from_ascii(name.as_str())?;
        let in_hosts = |&kind| setup.hosts.lookup_static_host(&Query::query(name.clone(), kind));
        if let Some(lookup) = types.iter().find_map(in_hosts) {
            return Ok(Some(lookup));
        }
        let own = self.full_names.lock().get(&name).cloned();
        let found =
            walk(setup.candidates(&name), own.as_ref(), |full| setup.ask(full, types)).await?;
        Ok(found.map(|(full_name, lookup)| {
            let mut full_names = self.full_names.lock();
            if full_names.len() >= MAX_BACKENDS {
                full_names.clear();
            }
            full_names.insert(name, full_name);
            lookup
        }))
    }

    fn setup(&self, tcp_only: bool) -> anyhow::Result<Arc<Setup>> {
        let mut current = if tcp_only { self.tcp_setup.lock() } else { self.setup.lock() };
        if let Some(setup) = current.as_ref().filter(|setup| setup.made.elapsed() < SETUP_LIFE) {
            return Ok(setup.clone());
        }
        let (config, mut options) = if self.servers.is_empty() {
            let text = unless_absent(std::fs::read_to_string(RESOLV_CONF))
                .with_context(|| format!("cannot read {RESOLV_CONF}"))?;
            parse_resolv_conf(&text).with_context(|| format!("cannot use {RESOLV_CONF}"))?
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
        if tcp_only {
            for server in &mut servers {
                server.connections.retain(|c| c.protocol.to_protocol().is_stream());
            }
        }
        // Callers keep answers for as long as they are good, so a cache could only make them older.
        options.cache_size = 0;
        options.use_hosts_file = ResolveHosts::Never;
        (options.timeout, options.attempts) = (TIMEOUT, 0);
        let ndots = options.ndots;
        let client = |server| {
            let config = ResolverConfig::from_name_servers(vec![server]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
                .with_options(options.clone())
                .build()
        };
        let clients = servers.into_iter().map(client).collect::<Result<_, _>>()?;
        let hosts = unless_absent(Hosts::from_system()).context("cannot read /etc/hosts")?;
        let setup = Setup { clients, hosts, search, ndots, made: Instant::now() };
        Ok(current.insert(Arc::new(setup)).clone())
    }
}

/// A system file that is missing, forbidden or not text counts as empty. Any other failure, such as a lack
/// of descriptors, is an error, since taking the file for empty then would make its names look deleted.
fn unless_absent<T: Default>(read: io::Result<T>) -> io::Result<T> {
    read.or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::InvalidData => {
            Ok(T::default())
        }
        _ => Err(error),
    })
}

/// Without a `nameserver`, the local machine is asked, as resolv.conf(5) says.
fn parse_resolv_conf(text: &str) -> anyhow::Result<(ResolverConfig, ResolverOpts)> {
    let has_server = text.lines().any(|line| line.trim_start().starts_with("nameserver"));
    let default = if has_server { "" } else { "\nnameserver 127.0.0.1\n" };
    Ok(system_conf::parse_resolv_conf(format!("{text}{default}"))?)
}

/// The first of the search list's `candidates` that exists, with its records.
///
/// It goes on past a suffix that fails, unless that is the name's `own` from last time: a later one may be
/// another service. After a failure it never reports the name as gone, as Hickory's walk would.
async fn walk<T, F: Future<Output = anyhow::Result<Option<T>>>>(
    candidates: Vec<Name>,
    own: Option<&Name>,
    ask: impl Fn(Name) -> F,
) -> anyhow::Result<Option<(Name, T)>> {
    let mut failure = None;
    for candidate in candidates {
        match ask(candidate.clone()).await {
            Ok(Some(found)) => return Ok(Some((candidate, found))),
            Ok(None) => {}
            Err(error) if own == Some(&candidate) => return Err(error),
            Err(error) => _ = failure.get_or_insert(error),
        }
    }
    failure.map_or(Ok(None), Err)
}

impl Setup {
    /// Asks the servers in order, as glibc does: the next one only after a timeout, SERVFAIL or REFUSED.
    async fn ask(&self, name: Name, types: &[RecordType]) -> anyhow::Result<Option<Lookup>> {
        let mut failure = anyhow::anyhow!("no DNS server is set");
        'servers: for client in &self.clients {
            for &kind in types {
                match client.lookup(name.clone(), kind).await {
                    Ok(lookup) if lookup.answers().iter().any(|r| r.record_type() == kind) => {
                        return Ok(Some(lookup));
                    }
                    Err(error) if error.is_nx_domain() => break,
                    Err(error) if !error.is_no_records_found() => {
                        failure = error.into();
                        continue 'servers;
                    }
                    _ => {}
                }
            }
            return Ok(None);
        }
        Err(failure)
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_file_is_empty_when_missing_but_not_when_descriptors_are() {
        let read = |errno: nix::errno::Errno| unless_absent::<String>(Err(errno.into())).ok();
        assert_eq!(read(nix::errno::Errno::ENOENT), Some(String::new()));
        assert_eq!(read(nix::errno::Errno::EMFILE), None);
    }

    /// Each suffix has the name (`+`), lacks it (`-`) or fails (`!`). `own` had it last time.
    #[tokio::test]
    async fn a_failing_suffix_is_passed_over_unless_the_name_was_found_there() {
        let name = |index: usize| Name::from_ascii(format!("app.s{index}.")).unwrap();
        for (suffixes, own, expected) in [
            ("!-+", None, Ok(Some(2))),
            ("!-+", Some(2), Ok(Some(2))),
            ("!-+", Some(0), Err(())),
            ("!--", None, Err(())),
            ("---", Some(1), Ok(None)),
        ] {
            let ask = |asked: Name| async move {
                let index = (0..3).position(|index| name(index) == asked).unwrap();
                anyhow::ensure!(&suffixes[index..=index] != "!", "SERVFAIL");
                Ok((&suffixes[index..=index] == "+").then_some(index))
            };
            let found = walk((0..3).map(name).collect(), own.map(name).as_ref(), ask).await;
            assert_eq!(
                found.map(|found| Some(found?.1)).map_err(drop),
                expected,
                "{suffixes} {own:?}"
            );
        }
    }

    #[test]
    fn without_a_nameserver_the_local_one_is_asked() {
        for (text, server) in
            [("", "127.0.0.1"), ("search a", "127.0.0.1"), ("nameserver ::1", "::1")]
        {
            let (_, _, servers) = parse_resolv_conf(text).unwrap().0.into_parts();
            assert_eq!(
                servers.iter().map(|found| found.ip.to_string()).collect::<Vec<_>>(),
                [server]
            );
        }
    }
}
