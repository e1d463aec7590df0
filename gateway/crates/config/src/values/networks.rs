//! Lists of address blocks.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::shorten;
use crate::values::from_text;

/// A CIDR block, or one address.
#[derive(Clone, Copy, Debug, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"10.0.0.0/8")]
pub struct Network(IpNet);

/// Sorted and merged, so that a look-up is a binary search.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "Vec<Network>")]
#[schemars(description = "")]
pub struct Networks(Arc<[Network]>);

impl Networks {
    #[inline]
    pub fn contains(&self, ip: IpAddr) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let after = self.0.partition_point(|network| *network.range().start() <= ip);
        self.0[..after].last().is_some_and(|network| network.range().contains(&ip))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Network {
    fn range(&self) -> RangeInclusive<IpAddr> {
        self.0.network()..=self.0.broadcast()
    }
}

impl From<Vec<Network>> for Networks {
    fn from(listed: Vec<Network>) -> Self {
        let merged = IpNet::aggregate(&listed.into_iter().map(|network| network.0).collect());
        Self(merged.into_iter().map(Network).collect())
    }
}

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            network.map(unmapped).map(Self).map_err(|_| {
                let fix = if text == "all" { "; with `allow`, all others are denied" } else { "" };
                format!(
                    "expected an IP or a block such as 10.0.0.0/8, found `{}`{fix}",
                    shorten(text)
                )
            })
        })
    }
}

/// Clients in `::ffff:0:0/96` go by their IPv4 addresses.
fn unmapped(network: IpNet) -> IpNet {
    match (network, network.addr().to_canonical()) {
        (IpNet::V6(_), IpAddr::V4(ip)) if network.prefix_len() >= 96 => {
            Ipv4Net::new(ip, network.prefix_len() - 96).map_or(network, IpNet::from)
        }
        _ => network,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn the_search_agrees_with_a_scan(
            blocks in proptest::collection::vec(r"(10\.0\.[0-3]\.[0-9]{1}/(22|24|3[0-2]))|(0\.0\.0\.0/0)|(255\.255\.255\.255/32)|(::[0-9]/12[5-8])|(::/0)", 0..6),
            ip in r"(10\.0\.[0-4]\.[0-9])|(::[0-9a-f])|(255\.255\.255\.255)",
        ) {
            let (ip, blocks): (IpAddr, Vec<IpNet>) = (ip.parse().unwrap(), blocks.iter().map(|b| b.parse().unwrap()).collect());
            let networks = Networks::from(blocks.iter().copied().map(Network).collect::<Vec<_>>());
            proptest::prop_assert_eq!(networks.contains(ip), blocks.iter().any(|block| block.contains(&ip)));
        }
    }
}
