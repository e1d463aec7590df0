//! What a request is counted under.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::LazyLock;

use aws_lc_rs::digest::{Context, SHA256};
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
        if !has_text(key, variables) {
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

/// The name of one count in the store. Requests that have the same [`KeyDigest`] on one gateway have the same name on
/// all. It is the start of a SHA-256, so it shows neither the value nor the route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoreKey([u8; 16]);

impl StoreKey {
    /// `counts` is the name of the limit's counts.
    pub fn of(counts: &str, key: &LimitKey, variables: Variables<'_>, client: IpAddr) -> Self {
        let mut context = Context::new(&SHA256);
        let mut add = |kind: u8, bytes: &[u8]| {
            context.update(&(u64::from(kind) << 56 | bytes.len() as u64).to_be_bytes());
            context.update(bytes);
        };
        let (text, address) = (b't', b'a');
        let client = match network_of(client) {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        add(text, counts.as_bytes());
        if has_text(key, variables) {
            for part in &key.0.0 {
                match part {
                    Part::Literal(literal) => add(text, literal.as_bytes()),
                    Part::Variable { variable: Variable::ClientIp, .. } => add(address, &client),
                    Part::Variable { variable, .. } => {
                        add(text, &decoded(variable, variables.get(variable)));
                    }
                }
            }
        } else {
            add(address, &client);
        }
        let digest = context.finish();
        Self(std::array::from_fn(|index| digest.as_ref()[index]))
    }
}

impl fmt::Display for StoreKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Whether the key comes to anything besides the client's address.
fn has_text(key: &LimitKey, variables: Variables<'_>) -> bool {
    match key.0.as_literal() {
        Some(text) => !text.is_empty(),
        None => key
            .0
            .variables()
            .any(|own| *own != Variable::ClientIp && !variables.get(own).is_empty()),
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

    /// What a request is counted under in the gateway and in the store.
    #[derive(Debug)]
    struct Digests(KeyDigest, StoreKey);

    impl PartialEq for Digests {
        /// Also checks that the two kinds of digest tell the same requests apart.
        fn eq(&self, other: &Self) -> bool {
            assert_eq!(self.0 == other.0, self.1 == other.1);
            self.0 == other.0
        }
    }

    /// The digests of `template`, with `values` for its variables in order.
    fn digest(template: &str, values: &[&str], client: &str) -> Digests {
        let key = LimitKey(Template::parse(template).unwrap());
        let names: Vec<_> = key.0.variables().cloned().collect();
        let values: Vec<_> = values.iter().map(|value| value.as_bytes().to_vec()).collect();
        let variables = Variables { names: &names, values: &values };
        let client = client.parse().unwrap();
        Digests(KeyDigest::of(&key, variables, client), StoreKey::of("a", &key, variables, client))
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
