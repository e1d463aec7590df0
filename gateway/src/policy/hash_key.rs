use std::borrow::Cow;
use std::net::IpAddr;

use http::header::COOKIE;
use pingora_http::RequestHeader;

use crate::config::HashKey;

/// What `hash` goes by. A request without it, or with an empty one, is dealt by weight.
pub fn extract<'a>(
    key: &HashKey,
    request: &'a RequestHeader,
    client: Option<IpAddr>,
) -> Option<Cow<'a, [u8]>> {
    let found: Cow<'_, [u8]> = match key {
        HashKey::ClientIp => match client?.to_canonical() {
            IpAddr::V4(ip) => ip.octets().to_vec().into(),
            IpAddr::V6(ip) => ip.octets().to_vec().into(),
        },
        HashKey::Path => {
            super::path::without_query(&super::request::destination(request)?.1).to_vec().into()
        }
        HashKey::Header(name) => request.headers.get(name)?.as_bytes().into(),
        HashKey::Cookie(name) => {
            let lines = request.headers.get_all(COOKIE).into_iter();
            let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
            let value = |cookie: &'a [u8]| {
                cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
            };
            cookies.find_map(value)?.into()
        }
    };
    Some(found).filter(|found| !found.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_key_is_found() {
        let mut request = RequestHeader::build("GET", b"/a/b?c=d", None).unwrap();
        for (name, value) in
            [("X-User", "ann"), ("Cookie", "sid2=no; SID=no"), ("Cookie", "empty=; sid=a=b")]
        {
            request.append_header(name, value).unwrap();
        }
        let key =
            |key| extract(&key, &request, "::ffff:127.0.0.9".parse().ok()).map(Cow::into_owned);
        assert_eq!(key(HashKey::ClientIp).unwrap(), [127, 0, 0, 9]);
        assert_eq!(key(HashKey::Path).unwrap(), b"/a/b");
        assert_eq!(key(HashKey::Header("x-user".parse().unwrap())).unwrap(), b"ann");
        assert_eq!(key(HashKey::Cookie("sid".into())).unwrap(), b"a=b");
        assert_eq!(key(HashKey::Cookie("empty".into())), None);
    }
}
