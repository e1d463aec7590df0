//! A `stream` block, as listeners with `tcp` or `tls.passthrough` and their pools.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use evenkeel_config::HostPattern;

use crate::emit::listener_tls;
use crate::emit::listeners::{self, Listener};
use crate::model::access;
use crate::model::certificates::Certificates;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::pools::free_name;
use crate::translate::context::Context;
use crate::translate::servers::Server;
use crate::translate::{address_rules, preread};
use crate::yaml::{Map, Yaml};

const LEFT_OUT: &str = "so its server is left out";

/// Returns the block's listeners, and adds their pools to `pools`.
pub fn read(block: &Directive, files: &Certificates<'_>, pools: &mut Map) -> Result<Vec<Map>> {
    let children = block.read().children();
    let (scope, context) = (Scope::new(children), Context::new(children, files)?);
    let blocks = children.iter().filter(|child| child.name == "server" && child.is_block());
    let mut servers = Vec::new();
    for block in blocks {
        block.child("listen").ok_or_else(|| block.invalid("has no `listen`"))?;
        servers.push(Server::read(block, &scope, &context)?);
    }
    let all = pools.fields_mut().map(|(name, pool)| (name.to_owned(), pool.clone())).collect();
    let mut stream = Stream { context: &context, pools: all, names: HashMap::new() };
    let mut all = Vec::new();
    for listener in listeners::choose(&servers)? {
        all.extend(stream.listener(&listener)?);
    }
    *pools =
        stream.pools.into_iter().fold(Map::default(), |all, (name, pool)| all.always(&name, pool));
    Ok(all)
}

struct Stream<'c, 'a> {
    context: &'c Context<'a>,
    /// Those of the `http` block too.
    pools: BTreeMap<String, Yaml>,
    /// The names of this block's pools, by their upstream and their keys.
    names: HashMap<(String, Map), String>,
}

impl Stream<'_, '_> {
    /// `None` if it does not carry over, and so must not listen.
    fn listener(&mut self, listener: &Listener<'_, '_>) -> Result<Option<Map>> {
        let Some(server) = listener.owner(&HostPattern::Any) else { return Ok(None) };
        let (scope, is_tls) = (&server.scope, listener.listen.is_tls);
        for other in listener.servers.iter().filter(|other| !other.block.is(server.block)) {
            other.block.remark(
                Loss::Access,
                "shares its address with a server that takes all its clients",
            );
        }
        let is_verified = !is_tls || listener_tls::verification(&listener.servers).is_some();
        let mut guards = access::foreign_guards(scope).into_iter();
        if let Some(guard) = guards.find(|guard| guard.name != "ssl_verify_client" || !is_verified)
        {
            guard.remark(Loss::Access, format!("has no equivalent, {LEFT_OUT}"));
            return Ok(None);
        }
        for guard in scope.all("limit_conn").into_iter().chain(scope.all("ssl_reject_handshake")) {
            guard.remark(Loss::Access, "has no equivalent on a TCP listener");
        }
        let Some(pass) = server.block.child("proxy_pass") else {
            server.block.remark(Loss::Routing, "has no `proxy_pass`, so it is left out");
            return Ok(None);
        };
        let can_preread = scope.is_on("ssl_preread")? && !is_tls && !scope.is_on("proxy_ssl")?;
        let Some(choices) = preread::choices(pass, can_preread, self.context)? else {
            let text = "has a variable other than a `map` of `$ssl_preread_server_name`";
            pass.remark(Loss::Routing, format!("{text}, {LEFT_OUT}"));
            return Ok(None);
        };
        let (mut by_name, mut default) = (Map::default(), None);
        for (host, authority) in choices {
            match (host, self.pool(pass, authority, scope)?) {
                (_, None) => {
                    pass.remark(
                        Loss::Routing,
                        format!("names a backend that does not carry over, {LEFT_OUT}"),
                    );
                    return Ok(None);
                }
                (HostPattern::Any, pool) => default = pool,
                (host, pool) => by_name = by_name.with(&host.to_string(), pool),
            }
        }
        if by_name.is_empty() && default.is_none() {
            pass.remark(Loss::Routing, format!("has no name that carries over, {LEFT_OUT}"));
            return Ok(None);
        }
        pass.read();
        let keys = listener.to_yaml(false, self.context.files)?;
        Ok(Some(
            (keys.filtered(|key| !matches!(key, "client_ip_header" | "h2c")))
                .with("tls", Map::default().with("passthrough", by_name))
                .with("tcp", Map::default().with("pool", default))
                .and(address_rules::read(scope, self.context)?),
        ))
    }

    fn pool(
        &mut self,
        pass: &Directive,
        authority: &str,
        scope: &Scope<'_>,
    ) -> Result<Option<String>> {
        let keys = self.context.pools.borrow().for_connections(pass, authority, scope)?;
        let Some(keys) = keys else { return Ok(None) };
        let name =
            self.names.entry((authority.to_lowercase(), keys)).or_insert_with_key(|(_, keys)| {
                let name = free_name(&self.pools, authority, 0);
                self.pools.insert(name.clone(), keys.clone().into());
                name
            });
        Ok(Some(name.clone()))
    }
}
