//! `files`: which file a request gets, and what it gets for a directory.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use evenkeel_config::{Action, Files, PathTemplate};
use http::Method;
use tokio::time::Instant;

use crate::admission::file_reply::ChosenFile;
use crate::admission::services::{FileSearch, FoundFile, Services};
use crate::edits::reply::Reply;
use crate::protocol::content_coding::{Coding, Codings};
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::path;
use crate::record::failure_log::file_failed;
use crate::routing::decision::RoutedRequest;
use crate::routing::loose_path::LoosePath;
use crate::routing::render::Place;

/// What it means if a path exists.
#[derive(Clone, Copy, PartialEq)]
enum Find {
    File,
    Fallback,
    /// Relative links in its index would break without the final slash.
    DirectoryWithoutSlash,
    DirectoryWithoutIndex,
    /// The request has named a file or a directory that starts with a dot.
    Hidden,
}

/// `None` if the request goes on to the route's action. `routed_by` is the target before any rewrite, and
/// `target` the one after.
pub async fn serve<S: Services>(
    routed: &RoutedRequest,
    request: &RequestHead<'_, impl Fields + ?Sized>,
    routed_by: &[u8],
    target: &[u8],
    asked_at: Instant,
    services: &S,
) -> Result<Option<(Reply, S::Body)>, Reply> {
    let Some((route, files)) =
        routed.route.as_ref().and_then(|r| Some((r, r.config.files.as_deref()?)))
    else {
        return Ok(None);
    };
    let has_no_other_use = files.fallback.is_none()
        && matches!(&route.config.action, Action::Respond(page) if page.status == Some(404) && !page.has_body());
    let is_read = matches!(*request.method, Method::GET | Method::HEAD);
    // A form that posts to a directory means the application.
    let indexes = if is_read || route.pools.is_empty() { &files.index[..] } else { &[] };
    let stripped = route.stripped(target);
    let own =
        (stripped.as_deref().unwrap_or(target), path::without_query(routed_by).ends_with(b"/"));
    let (finds, paths): (Vec<_>, Vec<_>) =
        candidates(files, indexes, routed, own, has_no_other_use).into_iter().unzip();
    let codings =
        if files.precompressed { Coding::accepted_by(request.fields) } else { Codings::new() };
    let search = FileSearch {
        root: &files.root,
        follows_links: files.follow_links,
        paths: &paths,
        codings: &codings,
        asked_at,
    };
    let Some(FoundFile { index, coding, content }) =
        services.find_file(search).await.map_err(failed)?
    else {
        return Ok(None);
    };
    match finds[index] {
        Find::DirectoryWithoutSlash => {
            let (path, query) = routed_by.split_at(path::without_query(routed_by).len());
            Err(Reply::status(301).with("Location", [path, b"/", query].concat()))
        }
        Find::Hidden => Err(Reply::status(404)),
        Find::DirectoryWithoutIndex => Err(Reply::status(403)),
        _ if !is_read => Err(Reply::status(405).with("Allow", "GET, HEAD")),
        find => {
            // A fallback may name a directory.
            let (version, body) = content.ok_or(Reply::status(404))?;
            let is_fallback = find == Find::Fallback;
            let carried = routed.carried();
            let content_type = carried.and_then(|own| own.content_type());
            let file =
                ChosenFile { name: &paths[index], content_type, version, coding, is_fallback };
            let mut reply = file.reply(request, files, &route.config.compression)?;
            if let Some(carried) = carried {
                reply = carried.add_to(reply);
            }
            Ok(Some((reply, body)))
        }
    }
}

/// Paths under the root, in the order to try them. `own` is the request's, and whether the client ended it
/// with a slash.
fn candidates(
    files: &Files,
    indexes: &[String],
    routed: &RoutedRequest,
    (own, has_slash): (&[u8], bool),
    tells_of_directories: bool,
) -> Vec<(Find, PathBuf)> {
    let render = |path: &PathTemplate| routed.variables().render(&path.0, Place::Url).into_owned();
    // A name that the configuration spells out is not the request's doing.
    let mut targets: Vec<_> =
        files.paths.iter().map(|path| (render(path), path.0.as_literal().is_some())).collect();
    targets.extend(targets.is_empty().then(|| (own.to_vec(), false)));
    let is_hidden =
        |path: &Path, is_literal: bool| !files.dotfiles && !is_literal && has_dot_name(path);
    let mut all = Vec::new();
    for (target, is_literal) in targets {
        let Some(path) = relative(&target) else { continue };
        // The fallback stands in for a hidden file as for a missing one.
        if files.fallback.is_some() && is_hidden(&path, is_literal) {
            continue;
        }
        let first = all.len();
        let is_directory =
            path.as_os_str().is_empty() || path.as_os_str().as_bytes().ends_with(b"/");
        all.extend((!is_directory).then(|| (Find::File, path.clone())));
        let needs_slash = !has_slash && (!is_directory || files.paths.is_empty());
        let or_slash = |find| if needs_slash { Find::DirectoryWithoutSlash } else { find };
        all.extend(indexes.iter().map(|name| (or_slash(Find::File), path.join(name))));
        if tells_of_directories && !indexes.is_empty() {
            all.push((or_slash(Find::DirectoryWithoutIndex), path.join("./")));
        }
        if is_hidden(&path, is_literal) {
            all[first..].iter_mut().for_each(|(find, _)| *find = Find::Hidden);
        }
    }
    if let Some(fallback) = &files.fallback {
        let path = relative(&render(fallback));
        let path = path.filter(|path| !is_hidden(path, fallback.0.as_literal().is_some()));
        all.extend(path.map(|path| (Find::Fallback, path)));
    }
    all
}

fn has_dot_name(path: &Path) -> bool {
    path.iter().any(|name| name.as_bytes().starts_with(b".") && name != ".well-known")
}

fn relative(target: &[u8]) -> Option<PathBuf> {
    let decoded = path::decoded(target).filter(|_| !LoosePath::could_climb(target))?;
    Some(OsStr::from_bytes(decoded.strip_prefix(b"/")?).into())
}

fn failed(error: io::Error) -> Reply {
    file_failed(&error);
    Reply::status(if error.kind() == ErrorKind::PermissionDenied { 403 } else { 500 })
}
