//! `files`: which file a request gets, and what it gets for a directory.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use evenkeel_config::{Action, Files, PathTemplate};
use http::header::{ETAG, LAST_MODIFIED};
use http::{Method, Response};

use crate::admission::services::{FoundFile, Services};
use crate::edits::compression;
use crate::edits::reply::{Reply, ReplyKind};
use crate::protocol::file_version::FileDate;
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
    let Some(FoundFile { index, real_path, version }) =
        services.find_file(&files.root, paths.clone()).await.map_err(failed)?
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
            let read = async |has_range| {
                let request =
                    version.request_for_reader(request, has_range).ok_or(Reply::status(412))?;
                services.read_file(&real_path, &paths[index], request).await.map_err(failed)
            };
            let mut response = read(true).await?;
            let is_ranged = matches!(response.status().as_u16(), 206 | 416);
            let kind = response.headers().value("content-type").unwrap_or_default();
            let would_mix_encodings = route.config.compression.includes(kind)
                && compression::may_resume_compressed(request.fields);
            if is_ranged
                && (would_mix_encodings
                    || !version.is_resumed(request.fields, response.headers())
                    || is_range_moot(request.fields, &response))
            {
                response = read(false).await?;
            }
            let (mut head, body) = response.into_parts();
            head.headers.remove(ETAG);
            if version.date == FileDate::Placeholder {
                head.headers.remove(LAST_MODIFIED);
            }
            let mut reply = Reply::status(head.status.as_u16());
            if head.status.as_u16() >= 400 {
                return Err(head
                    .headers
                    .values_of("content-range")
                    .fold(reply, |r, v| r.with("Content-Range", v)));
            }
            reply = reply.with("ETag", version.etag);
            reply.kind = ReplyKind::File { is_fallback: find == Find::Fallback };
            Ok(Some((
                head.headers.lines().fold(reply, |r, (name, value)| r.with(name.to_owned(), value)),
                body,
            )))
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
    let decoded = path::decoded(target).filter(|_| !LoosePath::of(target).climbs)?;
    Some(OsStr::from_bytes(decoded.strip_prefix(b"/")?).into())
}

/// The whole file answers a range in another unit, a suffix longer than the file, and any range of an empty
/// file (RFC 9110, sections 14.1.2 and 14.2). Only one that starts past the end is refused.
fn is_range_moot<B>(request: &(impl Fields + ?Sized), response: &Response<B>) -> bool {
    let first = request.value("range").and_then(|range| range.strip_prefix(b"bytes=")?.first());
    response.status() == 416 && !first.is_some_and(u8::is_ascii_digit)
        || response.headers().value("content-range").is_some_and(|range| range.ends_with(b"/0"))
}

fn failed(error: io::Error) -> Reply {
    file_failed(&error);
    Reply::status(if error.kind() == ErrorKind::PermissionDenied { 403 } else { 500 })
}
