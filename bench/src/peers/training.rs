//! The work from which a profile-guided build learns what is hot.

use std::path::Path;

use super::case::{Case, Kind};
use super::contender::{BARE, Contender, Family, OURS};
use super::entrant::Entrant;
use crate::load::get;

const SECONDS: u32 = 2;

/// `build` holds an instrumented `evenkeel` and `bare`.
pub fn train(build: &Path) -> anyhow::Result<()> {
    use Kind::{ConnectionEach, KeepAlive, LargeBody, Probed, TlsHttp2, TwoThreads};
    for contender in Contender::all(&build.canonicalize()?, &[], None)? {
        let is_gateway = matches!(contender.family, Family::Evenkeel { .. });
        let kinds: &[Kind] = match &*contender.name {
            OURS | BARE => &[KeepAlive, ConnectionEach, TlsHttp2, LargeBody, TwoThreads, Probed],
            _ if is_gateway => &[KeepAlive],
            _ => &[],
        };
        for &kind in kinds {
            let case = Case::new(500, kind);
            eprintln!("Training {}: {case}", contender.name);
            let entrant = Entrant::start(&contender, case)?;
            entrant.saturate(SECONDS)?.wait()?;
            if is_gateway {
                get(&format!("http://{}/metrics", entrant.admin))?;
            }
        }
    }
    Ok(())
}
