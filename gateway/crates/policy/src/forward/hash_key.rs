use std::net::IpAddr;

use evenkeel_config::{HashKey, PoolConfig, Ring};

use crate::protocol::cookies::{cookie_as_in_nginx, cookie_as_written};
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::path;
use crate::routing::route_table::without_port;

/// What `hash` goes by. A request without it, or with an empty one, goes by weight.
pub fn extract(
    pool: &PoolConfig,
    request: &RequestHead<'_, impl Fields + ?Sized>,
    client: IpAddr,
) -> Option<Vec<u8>> {
    let key = pool.algorithm.definition().needs_key.then_some(&pool.hash.key)?;
    // For ketama a key has the very bytes of nginx's variable, so that it lands in the same place.
    let is_as_in_nginx = pool.hash.ring == Ring::Ketama;
    let found = match key {
        HashKey::ClientIp | HashKey::BinaryClientIp => of_client(pool, client),
        HashKey::Path if is_as_in_nginx => path::decoded(&path::destination(request)?.1)?,
        HashKey::Path => path::without_query(&path::destination(request)?.1).to_vec(),
        HashKey::Uri => path::destination(request)?.1.into_owned(),
        HashKey::Host => {
            let host = without_port(path::destination(request)?.0);
            host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase().into()
        }
        HashKey::Header(name) if is_as_in_nginx => {
            request.fields.joined(name.as_str(), ", ")?.into()
        }
        HashKey::Cookie(name) if is_as_in_nginx => cookie_as_in_nginx(request.fields, name)?.into(),
        HashKey::Header(name) => request.fields.value(name.as_str())?.to_vec(),
        HashKey::Cookie(name) => cookie_as_written(request.fields, name)?.into(),
    };
    Some(found).filter(|found| !found.is_empty())
}

/// What `hash` goes by for a TCP connection: its client's address, whatever `hash.key` says.
pub fn of_connection(pool: &PoolConfig, client: IpAddr) -> Option<Vec<u8>> {
    pool.algorithm.definition().needs_key.then(|| of_client(pool, client))
}

fn of_client(pool: &PoolConfig, client: IpAddr) -> Vec<u8> {
    let is_text = pool.hash.ring == Ring::Ketama && pool.hash.key != HashKey::BinaryClientIp;
    match client.to_canonical() {
        ip if is_text => ip.to_string().into(),
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_config::Algorithm;

    use super::*;
    use crate::protocol::message::testing::with_request;

    #[test]
    fn each_kind_of_key_is_found() {
        let text = "GET /a/b?c=d 1.1|X-User: ann|Cookie: sid2=no; SID=no|Cookie: empty=; sid=a=b|Cookie: k; k =no; k= 1";
        let key = |key| {
            let mut pool = PoolConfig { algorithm: Algorithm::Hash, ..PoolConfig::default() };
            pool.hash.key = key;
            with_request(text, |request| {
                extract(&pool, request, "::ffff:127.0.0.9".parse().unwrap())
            })
        };
        assert_eq!(key(HashKey::ClientIp).unwrap(), [127, 0, 0, 9]);
        assert_eq!(key(HashKey::Path).unwrap(), b"/a/b");
        assert_eq!(key(HashKey::Header("x-user".parse().unwrap())).unwrap(), b"ann");
        assert_eq!(key(HashKey::Cookie("sid".into())).unwrap(), b"a=b");
        assert_eq!(key(HashKey::Cookie("empty".into())), None);
        assert_eq!(key(HashKey::Cookie("k".into())).unwrap(), b" 1");
    }

    #[test]
    fn for_ketama_a_key_is_nginxs_variable() {
        const FIELDS: &str = "Host: Shop.test.:81|X-A: 1|X-A: 2|Cookie: sid2=no, SID = k,1 ; a=b";
        for (key, target, expected) in [
            (HashKey::ClientIp, "/", &b"127.0.0.9"[..]),
            (HashKey::BinaryClientIp, "/", &[127, 0, 0, 9]),
            (HashKey::Host, "/", b"shop.test"),
            (HashKey::Uri, "/a%20b//c?d", b"/a%20b//c?d"),
            (HashKey::Path, "/a%20b//x/../c?d", b"/a b/c"),
            (HashKey::Path, "/a%2F%2Fb%3Fc/%2541", b"/a/b?c/%41"),
            (HashKey::Header("x-a".parse().unwrap()), "/", b"1, 2"),
            (HashKey::Cookie("sid".into()), "/", b"k,1 "),
        ] {
            let mut pool = PoolConfig { algorithm: Algorithm::Hash, ..PoolConfig::default() };
            (pool.hash.key, pool.hash.ring) = (key, Ring::Ketama);
            let found = with_request(&format!("GET {target} 1.1|{FIELDS}"), |request| {
                extract(&pool, request, "::ffff:127.0.0.9".parse().unwrap())
            });
            assert_eq!(found.unwrap(), expected, "{target}");
        }
    }
}
