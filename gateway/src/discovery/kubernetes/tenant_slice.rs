//! The pods in slices that a cluster's tenants may have written, and that the gateway's operator has not
//! chosen. Such a slice must not point the gateway at itself, or at its machine's metadata service.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use evenkeel_config::{Entry, ServicePort};

use super::endpoint_slice::{AddressType, EndpointSlice};
use super::slice::{Slice, entries, target_port};

/// The metadata services that clouds have outside the link-local ranges.
const METADATA_SERVICES: [IpAddr; 4] = [
    // Alibaba Cloud, and Azure's WireServer.
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    // EKS Pod Identity, and EC2.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

/// The backends in one Service's slices. No `port` means the Service's unnamed port. A slice that lacks
/// the port gives no backend and no error, since an error would keep addresses that may be stale.
///
/// `is_kept` is asked about each pod of such a slice, at each of the slice's other ports, and those that it
/// accepts are listed all the same.
pub fn pods<'a>(
    slices: impl IntoIterator<Item = &'a EndpointSlice>,
    port: Option<&ServicePort>,
    mut is_kept: impl FnMut(SocketAddr) -> bool,
) -> Vec<Entry> {
    let unnamed = ServicePort::Named(String::new());
    let port = port.unwrap_or(&unnamed);
    let mut read = Vec::new();
    // The API server checks nothing about where a name leads, and kube-proxy ignores such slices too.
    for slice in slices.into_iter().filter(|slice| slice.address_type != AddressType::Other) {
        if let Ok(number) = target_port(slice, Some(port)) {
            read.push(Slice::read(slice, Ok(number), is_pod));
            continue;
        }
        for number in slice.ports.iter().filter_map(|other| u16::try_from(other.port?).ok()) {
            read.push(Slice::read(slice, Ok(number), |host| {
                host.parse().is_ok_and(|ip| is_kept(SocketAddr::new(ip, number)))
            }));
        }
    }
    entries(read.iter()).unwrap_or_default()
}

/// Whether `host` is an address that a pod can have. Loopback addresses are left to the API server,
/// which refuses them in any slice of addresses.
fn is_pod(host: &str) -> bool {
    let Ok(address) = host.parse::<IpAddr>().map(|address| address.to_canonical()) else {
        return false;
    };
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !is_link_local && !address.is_unspecified() && !METADATA_SERVICES.contains(&address)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn slice(address_type: &str, host: &str, ports: Value) -> EndpointSlice {
        let slice = json!({
            "metadata": {}, "addressType": address_type, "ports": ports,
            "endpoints": [{"addresses": [host]}],
        });
        serde_json::from_value(slice).unwrap()
    }

    fn listed(slices: &[EndpointSlice], port: Option<ServicePort>) -> Vec<String> {
        pods(slices, port.as_ref(), |_| false)
            .iter()
            .map(|entry| entry.endpoint.to_string())
            .collect()
    }

    #[test]
    fn no_port_means_the_unnamed_port_and_never_a_named_one() {
        let slices = [
            slice("IPv4", "192.0.2.1", json!([{"name": "admin", "port": 81}])),
            slice("IPv4", "192.0.2.2", json!([{"name": "", "port": 82}])),
            slice("IPv4", "192.0.2.3", json!([{"port": 83}, {"name": "admin", "port": 84}])),
            slice("IPv4", "192.0.2.4", Value::Null),
        ];
        let named = |name: &str| Some(ServicePort::Named(name.into()));
        assert_eq!(listed(&slices, None), ["192.0.2.2:82", "192.0.2.3:83"]);
        assert_eq!(listed(&slices, named("admin")), ["192.0.2.1:81", "192.0.2.3:84"]);
        assert_eq!(listed(&slices, Some(ServicePort::Number(85))), ["192.0.2.4:85"]);
        assert!(listed(&slices, named("absent")).is_empty());
    }

    #[test]
    fn a_kept_pod_brings_no_other_pod_of_its_port_and_no_other_port() {
        let ports = json!([{"name": "metrics", "port": 81}, {"name": "web", "port": 80}]);
        let slices = ["192.0.2.1", "192.0.2.2"].map(|host| slice("IPv4", host, ports.clone()));
        let kept = pods(&slices, None, |address| address.to_string() == "192.0.2.1:80");
        assert_eq!(
            Vec::from_iter(kept.iter().map(|pod| pod.endpoint.to_string())),
            ["192.0.2.1:80"]
        );
    }

    #[test]
    fn names_and_addresses_that_no_pod_has_are_left_out() {
        for (address_type, host, is_listed) in [
            ("IPv4", "192.0.2.1", true),
            ("IPv6", "2001:db8::1", true),
            ("FQDN", "app.example", false),
            ("FQDN", "192.0.2.1", false),
            ("IPv4", "192.000.002.001", false),
            ("IPv4", "0.0.0.0", false),
            ("IPv4", "169.254.0.1", false),
            ("IPv6", "::ffff:169.254.0.1", false),
            ("IPv6", "fe80::1", false),
            ("IPv6", "fd00:ec2::254", false),
        ] {
            let slices = [slice(address_type, host, json!([{"port": 80}]))];
            assert_eq!(listed(&slices, None).len(), usize::from(is_listed), "{host}");
        }
    }
}
