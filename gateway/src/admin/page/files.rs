//! The page's files, built into the binary.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

macro_rules! embed {
    ($name:literal, $kind:expr) => {
        (concat!("/page/", $name), $kind, include_str!(concat!("web/", $name)))
    };
}

const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's path, type and text.
pub(super) const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("web/index.html")),
    embed!("icon.svg", "image/svg+xml"),
    embed!("theme.css", STYLE),
    embed!("layout.css", STYLE),
    embed!("overview.css", STYLE),
    embed!("pool.css", STYLE),
    embed!("certificates.js", SCRIPT),
    embed!("changes.js", SCRIPT),
    embed!("chart.js", SCRIPT),
    embed!("charted.js", SCRIPT),
    embed!("controls.js", SCRIPT),
    embed!("dialog.js", SCRIPT),
    embed!("dom.js", SCRIPT),
    embed!("facts.js", SCRIPT),
    embed!("format.js", SCRIPT),
    embed!("gateway.js", SCRIPT),
    embed!("history.js", SCRIPT),
    embed!("liveness.js", SCRIPT),
    embed!("main.js", SCRIPT),
    embed!("navigation.js", SCRIPT),
    embed!("notices.js", SCRIPT),
    embed!("overview.js", SCRIPT),
    embed!("paging.js", SCRIPT),
    embed!("pool.js", SCRIPT),
    embed!("pools.js", SCRIPT),
    embed!("routes.js", SCRIPT),
    embed!("split.js", SCRIPT),
    embed!("split_controls.js", SCRIPT),
    embed!("table.js", SCRIPT),
    embed!("toast.js", SCRIPT),
    embed!("token.js", SCRIPT),
    embed!("traffic.js", SCRIPT),
    embed!("view.js", SCRIPT),
];

/// Lets a page that stays open through an upgrade see that it is out of date.
pub(super) static EDITION: LazyLock<String> = LazyLock::new(|| {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    format!("{:x}", hasher.hash_one((env!("CARGO_PKG_VERSION"), FILES)))
});
