//! Which `internal` locations are there for backends to name.

use crate::parse::directive::Directive;

/// Whether `server` has a backend, and an internal location that is there for it to name.
pub fn takes_redirects(server: &Directive) -> bool {
    let is_for_backends =
        |block: &Directive| block.child("internal").is_some() && !has_other_use(block, server);
    any_within(server, &is_for_backends) && any_within(server, &|own| own.name == "proxy_pass")
}

/// Whether the location is named, or is the very target of a subrequest or of an error page.
pub fn has_other_use(location: &Directive, server: &Directive) -> bool {
    let Some(path) = location.args.last() else { return false };
    let leads_there = |own: &Directive| {
        matches!(&*own.name, "auth_request" | "error_page" | "mirror")
            && own.args.last() == Some(path)
    };
    path.starts_with('@') || any_within(server, &leads_there)
}

fn any_within(block: &Directive, test: &impl Fn(&Directive) -> bool) -> bool {
    block.children().iter().any(|child| test(child) || any_within(child, test))
}
