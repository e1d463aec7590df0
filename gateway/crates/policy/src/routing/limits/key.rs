//! What a request is counted under.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::LazyLock;

use evenkeel_config::{LimitKey, Part, Variable};
use percent_encoding::percent_decode;

use super::SHARDS;
use crate::routing::variables::Variables;

/// SipHash with a secret of this process, so that nobody can make up a key that collides with another.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
/// This bit is set in the digest of an address, and in no other.
const IS_ADDRESS: u64 = 1 << 63;

/// The hash of one request's value for a limit's key. It stands for the value, which may be long or secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyDigest(u64);

impl KeyDigest {
    /// A request that has no value for any of the key's variables is counted by its client's address.
    pub fn of(key: &LimitKey, variables: Variables<'_>, client: IpAddr) -> Self {
        let (template, client) = (&key.0, network_of(client));
        let has_text = match template.as_literal() {
            Some(text) => !text.is_empty(),
            None => template
                .variables()
                .any(|own| *own != Variable::ClientIp && !variables.get(own).is_empty()),
        };
        if !has_text {
            return Self(HASHER.hash_one(client) | IS_ADDRESS);
        }
        // Each part is hashed with its length, so text cannot move from one variable to the next.
        let mut hasher = HASHER.build_hasher();
        for part in &template.0 {
            match part {
                Part::Literal(text) => text.as_bytes().hash(&mut hasher),
                Part::Variable { variable: Variable::ClientIp, .. } => client.hash(&mut hasher),
                Part::Variable { variable, .. } => {
                    decoded(variable, variables.get(variable)).hash(&mut hasher);
                }
            }
        }
        Self(hasher.finish() & !IS_ADDRESS)
    }

    pub(super) fn shard(self) -> usize {
        self.0 as usize % SHARDS
    }

    #[cfg(test)]
    pub(super) fn numbered(number: u64) -> Self {
        Self(number)
    }
}

/// An IPv6 client is its /64, since it may use any address in that.
fn network_of(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() & !u128::from(u64::MAX)).into(),
        ip => ip,
    }
}

/// A backend decodes the parts of a URL, so another spelling of one must not get a count of its own.
fn decoded<'a>(variable: &Variable, value: &'a [u8]) -> Cow<'a, [u8]> {
    use Variable::{Group, Parameter, Path, Query, Uri};
    match variable {
        Path | Query | Uri | Parameter(_) | Group(_) => percent_decode(value).into(),
        _ => value.into(),
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_config::Template;

    use super::*;

    /// The digest of `template`, with `values` for its variables in order.
    fn digest(template: &str, values: &[&str], client: &str) -> KeyDigest {
        let key = LimitKey(Template::parse(template).unwrap());
        let names: Vec<_> = key.0.variables().cloned().collect();
        let values: Vec<_> = values.iter().map(|value| value.as_bytes().to_vec()).collect();
        KeyDigest::of(&key, Variables { names: &names, values: &values }, client.parse().unwrap())
    }

    #[test]
    fn an_empty_key_is_the_clients_address_and_no_text_is() {
        let address = digest("{client_ip}", &[], "192.0.2.1");
        assert_eq!(digest("{header:a}", &[""], "192.0.2.1"), address);
        assert_eq!(digest("tenant-{header:a}", &[""], "192.0.2.1"), address);
        assert_ne!(digest("{header:a}", &[""], "192.0.2.2"), address);
        assert_ne!(digest("{header:a}", &["192.0.2.1"], "192.0.2.1"), address);
        assert_eq!(digest("all", &[], "192.0.2.1"), digest("all", &[], "192.0.2.2"));
    }

    #[test]
    fn an_ipv6_client_is_its_network_within_any_key() {
        for template in ["{client_ip}", "{header:a} {client_ip}"] {
            let of = |client| digest(template, &["a"], client);
            assert_eq!(of("2001:db8::1"), of("2001:db8::2"));
            assert_ne!(of("2001:db8::1"), of("2001:db8:0:1::1"));
        }
    }

    #[test]
    fn values_count_as_a_backend_reads_them() {
        let of = |template, values| digest(template, values, "192.0.2.1");
        assert_eq!(of("{query:key}", &["%61b"]), of("{header:key}", &["ab"]));
        assert_ne!(of("{user}{header:a}", &["a", "bc"]), of("{user}{header:a}", &["ab", "c"]));
    }
}
