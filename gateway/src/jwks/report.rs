//! The state of the key sources, for the metrics and the status page.

use std::collections::BTreeMap;

use evenkeel_policy::Router;

const MAX_WARNINGS: usize = 5;

/// The totals of the key sets that show under one name. URLs show without their paths, so several may.
#[derive(Default)]
pub struct KeyFigures {
    pub failing_sets: usize,
    pub usable_keys: usize,
}

impl KeyFigures {
    pub fn by_name(router: &Router) -> BTreeMap<String, Self> {
        let mut all = BTreeMap::<_, Self>::new();
        for source in router.key_sources.iter() {
            let figures = all.entry(source.location.to_string()).or_default();
            figures.failing_sets += usize::from(source.problem().is_some());
            figures.usable_keys += source.usable_keys();
        }
        all
    }
}

/// The first few problems with key sets, as sentences for the status page.
pub fn key_warnings(router: &Router) -> Vec<String> {
    let warnings = router.key_sources.iter().filter_map(|source| {
        let (location, problem) = (&source.location, source.problem()?);
        let effect = match source.usable_keys() {
            0 => "so no token can pass",
            _ => "and the old keys stay in use",
        };
        Some(format!("The key set at {location} is failing, {effect}: {problem}"))
    });
    warnings.take(MAX_WARNINGS).collect()
}
