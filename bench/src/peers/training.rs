//! The work from which a profile-guided build learns what is hot.

use std::path::Path;

use super::case::Case;
use super::instance::Instance;
use super::proxy::Proxy;

/// `build` holds an instrumented `evenkeel`.
pub fn train(build: &Path) -> anyhow::Result<()> {
    let proxies = Proxy::all(&build.canonicalize()?, &[], None)?;
    for case in Case::all() {
        eprintln!("Training: {case}");
        Instance::start(&proxies[0], case)?.saturate(2)?.wait()?;
    }
    Ok(())
}
