//! `allow` and `deny`. In nginx the first rule that matches wins, and in the gateway `deny` does.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;

use crate::parse::directive::Loss;
use crate::parse::scope::Scope;
use crate::translate::context::Context;
use crate::yaml::Map;

/// The route's `allow` and `deny`.
pub fn read(scope: &Scope<'_>, context: &Context<'_>) -> Result<Map> {
    let mut rules =
        [scope.peek_hidden_by("allow", "deny"), scope.peek_hidden_by("deny", "allow")].concat();
    // They lie in one block, so their addresses give their order.
    rules.sort_by_key(|rule| std::ptr::from_ref(*rule));
    let (mut allowed, mut denied, mut denies_the_rest) = (Vec::<IpNet>::new(), Vec::new(), false);
    for rule in rules {
        let (is_denial, text) = (rule.name == "deny", rule.read().only()?);
        let block = match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(block) => IpNet::trunc(&block),
            Err(_) if text == "all" => {
                denies_the_rest = is_denial;
                break;
            }
            Err(_) if text == "unix:" => {
                rule.remark(
                    Loss::Unneeded,
                    "is for Unix sockets, which the gateway does not listen on",
                );
                continue;
            }
            Err(_) => return Err(rule.invalid("needs an address, a block or `all`")),
        };
        context.spend(1 + if is_denial { allowed.len() / 100 } else { 0 }, rule)?;
        if is_denial {
            subtract(block, &allowed, &mut denied);
        } else {
            allowed.push(block);
        }
    }
    let spelled = |blocks: Vec<IpNet>| -> Vec<_> {
        let spell = |b: IpNet| {
            if b.prefix_len() == b.max_prefix_len() { b.addr().to_string() } else { b.to_string() }
        };
        blocks.into_iter().map(spell).collect()
    };
    let lists = if denies_the_rest {
        Map::default().always("allow", spelled(allowed))
    } else {
        Map::default()
    };
    Ok(lists.with("deny", spelled(denied)))
}

/// Adds what `holes` leave of `block` to `rest`.
fn subtract(block: IpNet, holes: &[IpNet], rest: &mut Vec<IpNet>) {
    if holes.iter().any(|hole| hole.contains(&block)) {
        return;
    }
    let inside: Vec<_> = holes.iter().copied().filter(|hole| block.contains(hole)).collect();
    match block.subnets(block.prefix_len() + 1) {
        Ok(halves) if !inside.is_empty() => halves.for_each(|half| subtract(half, &inside, rest)),
        _ => rest.push(block),
    }
}
