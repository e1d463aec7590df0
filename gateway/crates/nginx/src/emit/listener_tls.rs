//! `ssl_verify_client` and `ssl_protocols`. nginx has them for each server, and the gateway for a listener.

use anyhow::Result;

use crate::model::certificates::Certificates;
use crate::parse::directive::{Directive, Loss};
use crate::translate::servers::Server;
use crate::yaml::Map;

/// `on` or `optional`, if all of `servers` ask for the same certificates in a way that carries over.
pub fn verification<'a>(servers: &[&Server<'a>]) -> Option<&'a str> {
    let of = |server: &&Server<'a>| {
        let value = |name| server.scope.peek(name).first().copied().map(Directive::first);
        let asks_ocsp = value("ssl_ocsp").is_some_and(|mode| mode != "off");
        let mode = value("ssl_verify_client").filter(|_| !asks_ocsp)?;
        let mode = ["on", "optional"].into_iter().find(|own| own.eq_ignore_ascii_case(mode));
        let ca = value("ssl_client_certificate").filter(|path| !path.contains('$'));
        Some((mode?, ca?, value("ssl_crl")))
    };
    let first = of(servers.first()?)?;
    servers.iter().all(|server| of(server) == Some(first)).then_some(first.0)
}

/// The keys of `tls` beside its `certificates`. nginx takes the versions from the `default` server.
pub fn read(
    servers: &[&Server<'_>],
    default: Option<&Server<'_>>,
    certificates: &Map,
    files: &Certificates<'_>,
) -> Result<Map> {
    let mut keys = Map::default();
    if let Some(protocols) = default.and_then(|server| server.scope.one("ssl_protocols")) {
        let has = |name: &str| protocols.args.iter().any(|own| own.eq_ignore_ascii_case(name));
        keys = keys.with("min_version", (has("TLSv1.3") && !has("TLSv1.2")).then_some("1.3"));
        if !has("TLSv1.3") || has("TLSv1") || has("TLSv1.1") {
            protocols.remark(
                Loss::Changed,
                "differs: the gateway always offers TLS 1.3, and nothing before 1.2",
            );
        }
    }
    let Some(mode) = verification(servers) else { return Ok(keys) };
    let (mut ca, mut crl) = (None, None);
    for server in servers {
        if let Some(verify) = server.scope.one("ssl_verify_client") {
            verify.remark(
                Loss::Changed,
                "refuses in the handshake, not with 400; takes a chain of any length; and refuses a client \
                 certificate that is X.509 v1 or marked as a CA",
            );
        }
        if let Some(more) = server.scope.one("ssl_trusted_certificate") {
            more.remark(
                Loss::Access,
                "no longer lets clients in; add its CAs to `client_ca` if it should",
            );
        }
        match server.scope.one("ssl_verify_depth") {
            Some(depth) if depth.first() == "0" => {
                depth.remark(
                    Loss::Access,
                    "is not carried over, so intermediate CAs let clients in too",
                );
            }
            Some(depth) => {
                depth.remark(Loss::Changed, "is not carried over; a chain may be longer")
            }
            None => {}
        }
        ca = server.scope.one("ssl_client_certificate");
        crl = server.scope.one("ssl_crl");
    }
    let path = |file: Option<&Directive>| -> Result<_> {
        Ok(file.map(Directive::only).transpose()?.map(|path| files.absolute(path)))
    };
    let keys = (keys.with("client_ca", path(ca)?))
        .with("client_auth", (mode == "optional").then_some("optional"))
        .with("crl", path(crl)?);
    if let Some(crl) = crl {
        files.check_listener(&certificates.clone().and(keys.clone()), crl);
    }
    Ok(keys)
}
