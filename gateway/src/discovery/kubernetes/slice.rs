//! From EndpointSlices to backends.

use anyhow::bail;
use evenkeel_config::{BackendParams, Endpoint, Entry, ServicePort, Zone};

use super::endpoint_slice::{AddressType, EndpointSlice};

/// What one EndpointSlice gives.
#[derive(Default)]
pub struct Slice {
    is_ipv6: bool,
    ready: Vec<Entry>,
    terminating: Vec<Entry>,
    /// Neither ready nor terminating. They are marked down.
    unready: Vec<Entry>,
    fault: Option<String>,
}

impl Slice {
    /// `port` is the port of the slice's pods, or the reason why it has none. Only the hosts that
    /// `is_allowed` accepts are read.
    pub fn read(
        slice: &EndpointSlice,
        port: Result<u16, String>,
        mut is_allowed: impl FnMut(&str) -> bool,
    ) -> Self {
        let mut read = Self { is_ipv6: slice.address_type == AddressType::IPv6, ..Self::default() };
        let port = match port {
            Ok(port) => port,
            Err(fault) => return Self { fault: slice.endpoints.first().map(|_| fault), ..read },
        };
        for endpoint in &slice.endpoints {
            let conditions = endpoint.conditions;
            let params = BackendParams {
                zone: endpoint.zone.as_deref().and_then(Zone::new),
                ..BackendParams::default()
            };
            let host = endpoint.addresses.first().filter(|host| is_allowed(host));
            let address = host.and_then(|host| Endpoint::new(host, port).ok());
            let entry = |down| {
                address.map(|endpoint| Entry { endpoint, params: BackendParams { down, ..params } })
            };
            if conditions.ready.unwrap_or(true) {
                read.ready.extend(entry(false));
            } else if !conditions.terminating.unwrap_or(false) {
                read.unready.extend(entry(true));
            } else if conditions.serving.unwrap_or(true) {
                read.terminating.extend(entry(false));
            }
        }
        read
    }
}

pub fn target_port(slice: &EndpointSlice, wanted: Option<&ServicePort>) -> Result<u16, String> {
    let ports = &*slice.ports;
    let found = match (wanted, ports) {
        // A headless Service need not declare ports.
        (Some(ServicePort::Number(number)), []) => return Ok(*number),
        (Some(ServicePort::Number(number)), _) => {
            ports.iter().find(|port| port.port == Some(i32::from(*number)))
        }
        (Some(ServicePort::Named(name)), _) => {
            ports.iter().find(|port| port.name.as_deref().unwrap_or_default() == name)
        }
        (None, [only]) => Some(only),
        (None, _) => None,
    };
    found.and_then(|port| u16::try_from(port.port?).ok()).ok_or_else(|| {
        let offered: Vec<_> = (ports.iter())
            .map(|p| format!("{} ({})", p.port.unwrap_or(0), p.name.as_deref().unwrap_or_default()))
            .collect();
        format!("`port` must name one of the pods' ports: {}", offered.join(", "))
    })
}

/// As kube-proxy: the ready endpoints, or else the terminating ones that still serve. IPv6 slices
/// count only without IPv4 ones, since a dual-stack pod is in both.
pub fn entries<'a>(
    mut slices: impl Iterator<Item = &'a Slice> + Clone,
) -> anyhow::Result<Vec<Entry>> {
    let tiers: [fn(&Slice) -> &[Entry]; 2] = [|slice| &slice.ready, |slice| &slice.terminating];
    for tier in tiers {
        for is_ipv6 in [false, true] {
            let family = || slices.clone().filter(|slice| slice.is_ipv6 == is_ipv6);
            if family().any(|slice| !tier(slice).is_empty()) {
                return Ok(family()
                    .flat_map(tier)
                    .chain(family().flat_map(|slice| &slice.unready))
                    .cloned()
                    .collect());
            }
        }
    }
    match slices.find_map(|slice| slice.fault.as_ref()) {
        Some(fault) => bail!("{fault}"),
        None => Ok(Vec::new()),
    }
}
