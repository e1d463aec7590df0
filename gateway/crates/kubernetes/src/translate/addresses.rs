//! The addresses in a Gateway's status. The controller assigns none: it reports those that the
//! operator or the cluster has given to its Deployment.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::Deployment;
use crate::cluster::Cluster;
use crate::objects::gateway::Address;
use crate::status::Fault;

/// The most addresses that the API takes in a status.
const MAX_ADDRESSES: usize = 16;

pub struct Addresses {
    pub status: Value,
    /// Why the Gateway is not accepted.
    pub refusal: Option<Fault>,
    /// Why the Gateway is not programmed.
    pub shortfall: Option<Fault>,
}

impl Addresses {
    pub fn read(cluster: &Cluster, deployment: &Deployment, requested: &[Address]) -> Self {
        let mut kinds = requested.iter().flat_map(|address| address.kind.as_deref());
        let refusal = kinds.find(|kind| !["IPAddress", "Hostname"].contains(kind)).map(|kind| {
            Fault::new(
                "UnsupportedAddress",
                format!("an address of the type {kind} is not supported"),
            )
        });
        let mut own = available(cluster, deployment);
        let mut values = requested.iter().map(|own| &own.value).filter(|own| !own.is_empty());
        let shortfall = match values.find(|value| !own.iter().any(|own| is_same(own, value))) {
            Some(value) => {
                let message =
                    format!("{value} is not an address of the Gateway's Service or --address");
                Some(Fault::new("AddressNotUsable", message))
            }
            None => own.is_empty().then(|| {
                let message = "the controller has no --address, and no --service with an address";
                Fault::new("AddressNotAssigned", message)
            }),
        };
        if !requested.is_empty() {
            let is_wanted =
                |own: &String, by: &Address| by.value.is_empty() || is_same(own, &by.value);
            own.retain(|own| requested.iter().any(|address| is_wanted(own, address)));
        }
        let status = own.iter().take(MAX_ADDRESSES).map(|value| {
            let kind = if value.parse::<IpAddr>().is_ok() { "IPAddress" } else { "Hostname" };
            json!({"type": kind, "value": value})
        });
        Self { status: status.collect(), refusal, shortfall }
    }
}

/// Those of `--address`, or else of the Service's load balancer, or else its cluster IPs.
fn available(cluster: &Cluster, deployment: &Deployment) -> Vec<String> {
    let service = deployment.service.as_ref().and_then(|key| cluster.services.get(key));
    let Some(service) = service.filter(|_| deployment.addresses.is_empty()) else {
        return deployment.addresses.clone();
    };
    let status = service.status();
    let ingress = status["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    let external = ingress.filter_map(|own| own["ip"].as_str().or(own["hostname"].as_str()));
    let external = Vec::from_iter(external.map(str::to_owned));
    match external.is_empty() {
        true => service.spec.cluster_ips.iter().filter(|ip| *ip != "None").cloned().collect(),
        false => external,
    }
}

/// An IPv6 address has many spellings.
fn is_same(one: &str, other: &str) -> bool {
    one.eq_ignore_ascii_case(other) || one.parse::<IpAddr>().is_ok_and(|ip| other.parse() == Ok(ip))
}
