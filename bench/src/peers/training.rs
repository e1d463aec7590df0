//! The work from which a profile-guided build learns what is hot.

use std::path::Path;

use super::case::Case;
use super::contender::Contender;
use super::entrant::Entrant;

/// `build` holds an instrumented `evenkeel`.
pub fn train(build: &Path) -> anyhow::Result<()> {
    let contenders = Contender::all(&build.canonicalize()?, &[], None)?;
    for case in Case::all() {
        eprintln!("Training: {case}");
        Entrant::start(&contenders[0], case)?.saturate(2)?.wait()?;
    }
    Ok(())
}
