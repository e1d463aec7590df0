//! `root`, `alias`, `index` and the names in `try_files`.

use anyhow::Result;

use crate::model::handler::Files;
use crate::model::requests::Requests;
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::translate::context::Context;
use crate::translate::locations::{Kind, Location};
use crate::translate::{gzip, headers};

/// The most of either that the gateway takes.
const MAX_NAMES: usize = 16;

pub enum Root {
    Files(Files),
    /// There is no `root`, so nginx serves the directory that it was built with.
    Unset,
    /// It is not carried over, for this reason.
    Lost(&'static str),
}

/// `root` or `alias`, whichever is in force.
pub fn directive<'a>(scope: &Scope<'a>) -> Option<&'a Directive> {
    let alias = scope.peek_hidden_by("alias", "root").last();
    alias.or(scope.peek_hidden_by("root", "alias").last()).copied()
}

/// `names` are those of `try_files` but the last, or none without it. With `may_rewrite`, the route's
/// `rewrite` is free for an alias. `requests` may gain a regex, for its groups.
pub fn read(
    (location, scope): (&Location<'_>, &Scope<'_>),
    names: &[&str],
    may_rewrite: bool,
    requests: &mut Requests,
    context: &Context<'_>,
) -> Result<Root> {
    let Some(directive) = directive(scope) else { return Ok(Root::Unset) };
    let expand = |text: &str| context.definitions.expand(text, requests);
    let tried: Option<Vec<_>> = names.iter().map(|name| expand(name)).collect();
    let Some((base, tried)) = expand(directive.only()?).zip(tried) else {
        return Ok(Root::Lost("serves files by a variable with no equivalent"));
    };
    let is_one_file =
        requests.known(&requests.uri).as_text().is_some_and(|path| !path.ends_with('/'));
    let has_directories = names.iter().any(|name| name.ends_with('/'))
        || names.is_empty() && !(is_one_file && directive.name == "alias");
    let mut paths = Vec::from_iter(names.is_empty().then(|| requests.uri.clone()));
    for path in tried.into_iter().map(|name| name.without_slash().unwrap_or(name)) {
        paths.extend((!paths.contains(&path)).then_some(path));
    }
    let is_own_path = paths.len() == 1 && paths[0].is("path");
    // The fixed directories of the base are the root, and the rest of it goes before each path.
    let is_alias = directive.name == "alias";
    let fixed = match base.as_text() {
        Some(whole) if !is_alias => whole.len(),
        _ => base.head().rfind('/').unwrap_or(0),
    };
    let (root, rest) = (&base.head()[..fixed], base.skip(fixed));
    if root.is_empty() && base.as_text().is_none()
        || paths.len() > MAX_NAMES
        || paths.iter().any(|path| path.has("uri"))
    {
        return Ok(Root::Lost(
            "serves files from no fixed directory, or by too many names or the raw URI",
        ));
    }
    let rest = if fixed == 0 && !rest.head().starts_with('/') {
        Value::text("/").and(&rest)
    } else {
        rest
    };
    let mut prefix = None;
    if is_alias
        && is_own_path
        && may_rewrite
        && rest.as_text().is_some()
        && requests.is_matched_by(location.text)
    {
        (prefix, paths) = (Some(rest.encoded().head().to_owned()), Vec::new());
    } else if is_alias {
        let is_nested = location.block.child("alias").is_none();
        let after = match location.kind {
            _ if is_nested => return Ok(Root::Lost("inherits an `alias`")),
            Kind::Regex => Some(Value::default()),
            _ => requests.uri_after(location.text),
        };
        let Some(after) = after else {
            return Ok(Root::Lost("has a prefix that no regex can match"));
        };
        for path in &mut paths {
            // After a regex, the alias is the whole path, and `try_files` adds its names to that.
            let tail = path
                .strip_prefix(&requests.uri)
                .filter(|_| location.kind != Kind::Regex || names.is_empty());
            *path = rest.clone().and(&tail.map_or(path.clone(), |tail| after.clone().and(&tail)));
        }
    } else if is_own_path && rest.size() == 0 {
        paths.clear();
    } else {
        paths.iter_mut().for_each(|path| *path = rest.clone().and(path));
    }
    if paths
        .iter()
        .any(|path| path.size() == 0 || !path.head().is_empty() && !path.head().starts_with('/'))
    {
        return Ok(Root::Lost("serves a file whose name does not start with a slash"));
    }
    directive.read();
    Ok(Root::Files(Files {
        root: context.files.absolute(if base.head().starts_with('/') && root.is_empty() {
            "/"
        } else {
            root
        }),
        prefix,
        paths,
        index: if has_directories { index(scope) } else { Vec::new() },
        fallback: None,
        follows_links: follows_links(scope),
        precompressed: gzip::serves_precompressed(scope)?,
        response_headers: headers::for_responses(None, scope, requests, context)?,
    }))
}

fn follows_links(scope: &Scope<'_>) -> bool {
    let rule =
        scope.one("disable_symlinks").filter(|rule| !rule.first().eq_ignore_ascii_case("off"));
    if let Some(rule) = rule {
        rule.remark(
            Loss::Access,
            "refuses every link that leads out of the root, and no link within it",
        );
    }
    rule.is_none()
}

fn index(scope: &Scope<'_>) -> Vec<String> {
    let directives = scope.all("index");
    let mut names = Vec::from_iter(directives.is_empty().then(|| "index.html".to_owned()));
    for directive in directives {
        for name in &directive.args {
            if name.is_empty() || name.contains(['/', '$', ' ']) || names.len() == MAX_NAMES {
                directive.remark(
                    Loss::Routing,
                    "loses a name that is not a plain file's, or is past the 16th",
                );
            } else {
                names.push(name.clone());
            }
        }
    }
    names
}
