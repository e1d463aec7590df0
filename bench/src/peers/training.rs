//! The work from which a profile-guided build learns what is hot.

use std::path::Path;

use anyhow::Context;

use super::case::Case;
use super::check;
use super::instance::Instance;
use super::proxy::Proxy;

/// `build` holds an instrumented `evenkeel`. It runs every case, and its answers are checked so
/// that it does not learn from errors.
pub fn train(build: &Path) -> anyhow::Result<()> {
    let proxies = Proxy::all(&build.canonicalize()?, &[], None)?;
    for case in Case::all() {
        eprintln!("Training: {case}");
        let instance = Instance::start(&proxies[0], case).with_context(|| case.to_string())?;
        check::answers(&instance).with_context(|| case.to_string())?;
        instance.saturate(2)?.wait()?;
    }
    Ok(())
}
