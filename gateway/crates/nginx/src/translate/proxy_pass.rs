//! A location that passes requests to a backend.

use anyhow::Result;

use crate::model::compression::Compression;
use crate::model::handler::{Action, Handler, NewTarget, Proxy, Rule};
use crate::model::requests::Requests;
use crate::model::target::Target;
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::translate::context::Context;
use crate::translate::locations::{Kind, Location};
use crate::translate::{cache, gzip, headers, response_rewrites};
use crate::yaml::Map;

/// `scope` is the location's, or that of a block in it. `requests` may gain a regex, for its groups.
pub fn read<'a>(
    pass: &Directive,
    location: &Location<'a>,
    scope: &Scope<'a>,
    requests: &mut Requests,
    context: &Context<'_>,
) -> Result<Handler<'a>> {
    let closed = |why| Ok(Handler::new(location.block, Action::closed(pass, Loss::Routing, why)));
    let url = context.definitions.expand(pass.only()?, requests);
    let url = url.map(|url| {
        if url.head().ends_with("://") || url.head().is_empty() {
            requests.known(&url)
        } else {
            url
        }
    });
    let Some(target) = url.map(|url| Target::parse(pass, &url)).transpose()?.flatten() else {
        return closed("takes its host from the request, or from a variable with no equivalent");
    };
    let pool = context.pools.borrow_mut().pool_for(&target, scope, requests.is_side_trip)?;
    let Some((pool, attempt_limits)) = pool else {
        return closed("names no backend that carries over");
    };
    pass.read();
    requests.variables.insert("proxy_host".into(), Some(Value::text(target.host())));
    let rewrites = response_rewrites::read(&target, location, scope, requests, context)?;
    let request_headers = headers::for_requests(&target, scope, requests, context)?;
    let response_headers = headers::for_responses(Some(&target), scope, requests, context)?;
    let Some(new_target) = new_target(&target, location, requests) else {
        return closed("has a URI that is no path");
    };
    let cache =
        if target.is_grpc { None } else { cache::route_cache(scope, requests.is_side_trip)? };
    let cache = cache.map_or_else(Map::default, |cache| Map::default().always("cache", cache));
    let passes_body = target.is_grpc || scope.is_on_by_default("proxy_pass_request_body")?;
    let proxy = Proxy {
        pool,
        target: new_target,
        request_headers,
        settings: rewrites
            .with("max_body_size", requests.body_limit.clone().map(|limit| limit.text))
            .with("discard_body", (!passes_body).then_some(true))
            .with("buffer", buffer(&target, scope)?)
            .and(attempt_limits)
            .and(cache),
    };
    let compression = gzip::compression(scope, false)?;
    Ok(Handler {
        response_headers,
        compression: if target.is_grpc { Compression::Off } else { compression },
        ..Handler::new(location.block, Action::Proxy(proxy))
    })
}

/// The rules for a `handler` that [`read`] has given. With `proxy_method GET`, no other method may reach
/// the backend.
pub fn keep_to_method<'a>(
    scope: &Scope<'a>,
    requests: Requests,
    handler: Handler<'a>,
) -> Vec<Rule<'a>> {
    let mut own = Rule { matcher: requests.matcher, handler };
    let Some(method) = scope.one("proxy_method") else { return vec![own] };
    if method.first() != "GET" {
        method.remark(
            Loss::Access,
            "is not carried over, so the backend gets other methods than it did",
        );
        return vec![own];
    }
    // The subrequest of `auth` is a GET anyway.
    if requests.is_side_trip {
        return vec![own];
    }
    method.remark(
        Loss::Changed,
        "gives 405 to methods besides GET and HEAD, which nginx sent on as GET",
    );
    let refusal = Handler::new(own.handler.source, Action::Respond { status: 405, body: None });
    let others = Rule { matcher: own.matcher.clone(), handler: refusal };
    let listed = &others.matcher.methods;
    let reading = ["GET", "HEAD"].map(String::from).into_iter();
    own.matcher.methods =
        reading.filter(|name| listed.is_empty() || listed.contains(name)).collect();
    if own.matcher.methods.is_empty() { vec![others] } else { vec![own, others] }
}

/// The route's `buffer`. nginx's defaults become the gateway's, which differ only for a body in chunks that pauses.
/// `grpc_pass` obeys neither directive.
fn buffer(target: &Target<'_>, scope: &Scope<'_>) -> Result<Map> {
    let mode = |name, when_on| -> Result<Option<&str>> {
        let is_on = scope.is_on(name)?;
        let is_set = !scope.peek(name).is_empty() && !target.is_grpc;
        Ok(if is_on { when_on } else { Some("never") }.filter(|_| is_set))
    };
    Ok(Map::default()
        .with("request", mode("proxy_request_buffering", Some("always"))?)
        .with("response", mode("proxy_buffering", Some("auto"))?))
}

/// As `ngx_http_proxy_create_request` builds it.
fn new_target(
    target: &Target<'_>,
    location: &Location<'_>,
    requests: &mut Requests,
) -> Option<NewTarget> {
    let is_fixed = !target.directive.first().contains('$');
    let ends_in_query = |uri: &Value| uri.text_template().ends_with("?{query}");
    if target.uri.as_ref().is_some_and(ends_in_query) {
        target.directive.remark(Loss::Changed, "sends no `?` if the query is empty");
    }
    let path = match &target.uri {
        Some(uri) if !is_fixed && uri.head().starts_with('?') => {
            return Some(NewTarget::Whole(Value::text("/").and(uri)));
        }
        Some(uri) if !uri.head().is_empty() && !uri.head().starts_with('/') => return None,
        // After a backend's redirect, `$request_uri` is still the client's.
        Some(uri)
            if uri.is("uri")
                && requests.uri.is("path")
                && location.scope.peek("internal").is_empty() =>
        {
            return Some(NewTarget::Same);
        }
        Some(uri) if !is_fixed => {
            let has_query = uri.has("uri") || uri.text_template().contains('?');
            return Some(NewTarget::Whole(uri.clone().and(&Value::text(if has_query {
                ""
            } else {
                "?"
            }))));
        }
        None if requests.is_target_intact => return Some(NewTarget::Same),
        Some(uri)
            if !requests.has_left_location
                && matches!(location.kind, Kind::Prefix | Kind::Exact) =>
        {
            if requests.is_matched_by(location.text)
                && requests.args.is("query")
                && !uri.head().contains('?')
            {
                return Some(NewTarget::Prefix(uri.head().into()));
            }
            uri.clone().and(&requests.uri_after(location.text)?.encoded())
        }
        _ => requests.uri.encoded(),
    };
    let keeps_query = requests.args.is("query") && !path.head().contains('?');
    Some(NewTarget::Whole(if keeps_query {
        path
    } else {
        path.and(&Value::text("?")).and(&requests.args)
    }))
}
