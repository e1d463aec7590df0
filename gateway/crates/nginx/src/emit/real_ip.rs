//! `set_real_ip_from` and `real_ip_header`. nginx has them for each server or location, and the gateway for
//! each listener.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::access;
use crate::model::listen::Listen;
use crate::parse::directive::Loss;
use crate::translate::servers::Server;
use crate::yaml::Map;

#[derive(Clone, Default, PartialEq)]
pub struct Trust<'a> {
    pub proxies: BTreeSet<&'a str>,
    /// In lower case.
    header: String,
}

impl<'a> Trust<'a> {
    /// Only what all the listener's servers trust.
    pub fn of(listen: &Listen<'_>, servers: &[&Server<'a>]) -> Self {
        let each: Vec<_> = servers.iter().map(|server| Self::of_server(server)).collect();
        let mut shared = each.first().cloned().unwrap_or_default();
        for own in &each {
            shared
                .proxies
                .retain(|proxy| own.proxies.contains(proxy) && own.header == shared.header);
        }
        for (server, _) in
            servers.iter().zip(&each).filter(|(_, own)| own.proxies != shared.proxies)
        {
            let text = format!("holds on {} only as far as all its servers agree", listen.address);
            server
                .scope
                .peek("set_real_ip_from")
                .iter()
                .for_each(|source| source.remark(Loss::Access, &text));
        }
        if listen.has_proxy_protocol && shared.proxies.is_empty() {
            let text = "takes PROXY headers only from `trusted_proxies`; add the senders there";
            listen.source.remark(Loss::Access, text);
            shared.proxies.insert("127.0.0.1");
        } else if listen.has_proxy_protocol && shared.header != "proxy_protocol" {
            listen
                .source
                .remark(Loss::Changed, "takes the client's address from the PROXY header first");
        }
        shared
    }

    fn of_server(server: &Server<'a>) -> Self {
        let (scope, mut proxies) = (&server.scope, BTreeSet::new());
        for source in scope.all("set_real_ip_from") {
            let network = source.first();
            if network.parse::<IpNet>().is_err() && network.parse::<IpAddr>().is_err() {
                source.remark(Loss::Dropped, "is not an IP address or block");
            } else {
                proxies.insert(network);
            }
        }
        // Where no proxy is trusted, the header's name has no effect.
        for inner in server.locations.scopes().filter(|own| own.peek("set_real_ip_from").is_empty())
        {
            inner.all("real_ip_header");
        }
        let header = scope.one("real_ip_header");
        let name = header.map_or("x-real-ip".into(), |header| header.first().to_ascii_lowercase());
        let is_recursive = scope.one("real_ip_recursive").is_some_and(|flag| flag.first() == "on");
        if let Some(header) =
            header.filter(|_| name == "x-forwarded-for" && !is_recursive && !proxies.is_empty())
        {
            let judges = access::may_refuse(server.block) || access::is_guarded(scope);
            let text = "skips every trusted address, as with `real_ip_recursive on`";
            header.remark(if judges { Loss::Access } else { Loss::Changed }, text);
        }
        Self { proxies, header: name }
    }

    pub fn to_yaml(&self) -> Map {
        let has_own_header = !self.proxies.is_empty()
            && !matches!(&*self.header, "x-forwarded-for" | "proxy_protocol");
        Map::default()
            .with("trusted_proxies", Vec::from_iter(self.proxies.iter().copied()))
            .with("client_ip_header", has_own_header.then_some(&*self.header))
    }
}
