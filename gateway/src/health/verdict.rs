use evenkeel_config::HealthCheckConfig;
use evenkeel_pool::Health;

/// How one check went.
pub(super) enum ProbeResult {
    Pass,
    Fail(String),
    /// The gateway could not make the check, which says nothing about the backend.
    Void,
}

/// A backend's health after one more probe. The first decides alone; after that it takes `rise`
/// passes or `fall` failures in a row.
pub(super) fn next(health: &Health, result: &ProbeResult, config: &HealthCheckConfig) -> Health {
    match (health, result) {
        (_, ProbeResult::Void) => health.clone(),
        (Health::Unhealthy { passed_in_a_row, cause }, ProbeResult::Pass)
            if passed_in_a_row + 1 < config.rise =>
        {
            Health::Unhealthy { passed_in_a_row: passed_in_a_row + 1, cause: cause.clone() }
        }
        (_, ProbeResult::Pass) => Health::Healthy { failed_in_a_row: 0 },
        (Health::Healthy { failed_in_a_row }, ProbeResult::Fail(_))
            if failed_in_a_row + 1 < config.fall =>
        {
            Health::Healthy { failed_in_a_row: failed_in_a_row + 1 }
        }
        (_, ProbeResult::Fail(cause)) => {
            Health::Unhealthy { passed_in_a_row: 0, cause: cause.clone() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The state after each probe, with rise 2 and fall 3: `+` passes, `-` fails, `?` is void.
    fn states(probes: &str) -> String {
        let mut health = Health::Unprobed;
        let step = |probe| {
            let result = match probe {
                '+' => ProbeResult::Pass,
                '-' => ProbeResult::Fail(String::new()),
                _ => ProbeResult::Void,
            };
            health = next(&health, &result, &HealthCheckConfig::default());
            match health {
                Health::Unprobed => '?',
                Health::Healthy { .. } => 'U',
                Health::Unhealthy { .. } => 'D',
            }
        };
        probes.chars().map(step).collect()
    }

    #[test]
    fn only_results_in_a_row_count() {
        assert_eq!(states("+--+--+---+-+-+-++"), "UUUUUUUUUDDDDDDDDU");
    }

    #[test]
    fn the_first_probe_decides_alone() {
        assert_eq!(states("-++"), "DDU");
    }

    #[test]
    fn the_gateways_own_trouble_changes_nothing() {
        assert_eq!(states("?+--???-"), "?UUUUUUD");
    }
}
