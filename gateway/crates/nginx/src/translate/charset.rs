//! `charset` and `charset_types`.

use crate::parse::directive::Loss;
use crate::parse::scope::Scope;
use crate::translate::gzip;
use crate::yaml::{Map, Yaml};

const DEFAULT_TYPES: [&str; 5] =
    ["application/javascript", "application/rss+xml", "text/plain", "text/vnd.wap.wml", "text/xml"];
/// nginx adds no charset to a 301 or a 302.
const STATUSES: [&str; 2] = ["200-300", "303-599"];

/// A block of `response_headers`. With `is_for_files`, the types are those of the gateway's table.
pub fn read(scope: &Scope<'_>, is_for_files: bool) -> Option<Map> {
    let charset = scope.one("charset").filter(|charset| charset.first() != "off")?;
    let name = charset.first();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        charset.remark(Loss::Dropped, "is not a fixed name");
        return None;
    }
    let types = gzip::media_types(&scope.all("charset_types"), &DEFAULT_TYPES, is_for_files);
    let statuses = STATUSES.map(|status| Yaml::Scalar(status.into())).to_vec();
    let block = Map::default().with("charset", name).with("charset_types", Vec::from_iter(types));
    Some(block.with("statuses", statuses))
}
