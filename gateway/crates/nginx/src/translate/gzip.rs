//! `gzip`, `gzip_types` and `gzip_static`.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::model::compression::Compression;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;

/// Types that nginx's files often give, each with the one that the gateway gives a file of that kind.
const OWN_TYPES: [(&str, &str); 7] = [
    ("application/javascript", "text/javascript"),
    ("application/x-javascript", "text/javascript"),
    ("application/xml", "text/xml"),
    ("application/x-font-ttf", "font/ttf"),
    ("application/x-font-opentype", "application/font-sfnt"),
    ("font/opentype", "application/font-sfnt"),
    ("font/otf", "application/font-sfnt"),
];

/// With `is_for_files`, the types are those of the gateway's table, and not a backend's.
pub fn compression(scope: &Scope<'_>, is_for_files: bool) -> Result<Compression> {
    if !scope.is_on("gzip")? {
        return Ok(Compression::Off);
    }
    Ok(Compression::Types(media_types(&scope.all("gzip_types"), &[], is_for_files)))
}

/// The types in `lists`, or the `defaults` if there is no list. nginx always adds HTML.
pub fn media_types(
    lists: &[&Directive],
    defaults: &[&str],
    is_for_files: bool,
) -> BTreeSet<String> {
    let mut types = BTreeSet::from(["text/html".to_owned()]);
    if lists.is_empty() {
        types.extend(defaults.iter().map(|&kind| kind.to_owned()));
    }
    for list in lists {
        for kind in list.args.iter().map(|kind| kind.to_ascii_lowercase()) {
            if kind == "*" {
                types.insert("*/*".into());
            } else if is_media_type(&kind) {
                types.insert(kind);
            } else {
                list.remark(Loss::Changed, format!("loses `{kind}`, which is not a media type"));
            }
        }
    }
    for (usual, own) in OWN_TYPES {
        if is_for_files && types.contains(usual) {
            types.insert(own.into());
        }
    }
    types
}

/// Whether `gzip_static` is in force.
pub fn serves_precompressed(scope: &Scope<'_>) -> Result<bool> {
    match scope.one("gzip_static") {
        Some(flag) if flag.first().eq_ignore_ascii_case("always") => {
            flag.remark(Loss::Changed, "needs the plain file too, for clients that take no gzip");
            Ok(true)
        }
        _ => scope.is_on("gzip_static"),
    }
}

fn is_media_type(text: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$&-^_.+".contains(c))
    };
    text.split_once('/').is_some_and(|(kind, subtype)| is_name(kind) && is_name(subtype))
}
