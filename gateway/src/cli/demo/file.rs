//! The demo's configuration file, which both the user and the status page may edit.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;

use evenkeel_config::Algorithm;
use tempfile::NamedTempFile;

pub fn create(
    path: &Path,
    algorithm: Algorithm,
    backends: &[String],
    release: SocketAddr,
) -> io::Result<()> {
    let text = format!(
        "admin:\n  address: 127.0.0.1:0\n\
         listeners:\n  - address: 127.0.0.1:0\n\
         routes:\n  - name: shop\n    split: {{demo: 95, release: 5}}\n    rollback: {{to: demo}}\n\
         pools:\n  demo:\n    algorithm: {}\n    backends: [{}]\n    health_check: {{path: /healthz}}\n    hash: {{key: path}}\n  \
         release:\n    backends: [{release}]\n    health_check: {{path: /healthz}}\n",
        algorithm.name(),
        backends.join(", "),
    );
    std::fs::write(path, text)
}

/// Leaves the user's other edits, and replaces the file in one step, since a reload may be reading it.
pub fn set_algorithm(path: &Path, algorithm: Algorithm) -> io::Result<()> {
    const KEY: &str = " algorithm:";
    let text = std::fs::read_to_string(path)?;
    let missing = || io::Error::other("it has no `algorithm:` line");
    let (before, rest) = text.split_once(KEY).ok_or_else(missing)?;
    let after = rest.split_once('\n').map_or("", |(_, after)| after);
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    write!(file, "{before}{KEY} {}\n{after}", algorithm.name())?;
    file.persist(path)?;
    Ok(())
}
