//! How soon `rollback` takes a bad canary out, and how seldom a good one.

mod release;

use rayon::prelude::*;

use self::release::{Release, Trouble};

const SEEDS: u64 = 1_000;
const HOUR: u64 = 3_600_000;
const A_THIRD: Trouble = Trouble::Fails(1.0 / 3.0);

fn with(trouble: Trouble) -> Release {
    Release { trouble, ..Release::USUAL }
}

/// The requests that the canary got before it was out, in order, in each run where that took under an hour.
fn requests_until_out(release: Release, seeds: u64) -> Vec<u64> {
    let mut counts: Vec<_> =
        (0..seeds).into_par_iter().filter_map(|seed| release.run(HOUR, seed)).collect();
    counts.sort_unstable();
    counts
}

fn rollbacks(release: Release, millis: u64, seeds: u64) -> usize {
    (0..seeds).into_par_iter().filter_map(|seed| release.run(millis, seed)).count()
}

/// A quick section simulates hours in place of days.
pub fn section(is_quick: bool) -> String {
    let with_ratio = |trouble| Release { max_latency_ratio: Some(2.0), ..with(trouble) };
    let sticky = |trouble| Release { sticky_clients: Some(2_000), ..with(trouble) };
    let bad = [
        ("fails a third", with(A_THIRD)),
        ("fails a third; stable fails none", Release { errors: 0.0, ..with(A_THIRD) }),
        ("fails a third, with a share of 1%", Release { one_in: 100, ..with(A_THIRD) }),
        ("fails a third, with a share of 50%", Release { one_in: 2, ..with(A_THIRD) }),
        ("fails a third; all 2,000 clients are sticky", sticky(A_THIRD)),
        ("fails a third, each after 5 s", with(Trouble::TimesOut(1.0 / 3.0, 5_000))),
        ("fails everything", with(Trouble::Fails(1.0))),
        ("fails 5%", with(Trouble::Fails(0.05))),
        ("is 4 times as slow; `max_latency_ratio: 2`", with_ratio(Trouble::Slow(4.0))),
    ];
    let mut text = format!(
        "## Rollback\n\nOne route gets 1,000 requests a second, which take 30 ms at the median. Both pools fail 1% of \
         them, and the\ncanary has a share of 5%, unless the row says otherwise. It turns bad at a random moment. \
         The table counts the\nrequests that it gets from then until [`rollback`](releases.md#rollback) takes it out, \
         over {SEEDS} seeds.\n\n| The canary | Runs rolled back | Median | p99 | Most |\n|---|---|---|---|---|\n"
    );
    for (name, release) in bad {
        let counts = requests_until_out(release, SEEDS);
        let at = |percent: usize| {
            counts.get(counts.len().saturating_sub(1) * percent / 100).unwrap_or(&0)
        };
        text += &format!("| {name} | {} | {} | {} | {} |\n", counts.len(), at(50), at(99), at(100));
    }
    let good = [
        ("equal pools", Release::USUAL, 7, 10),
        ("equal pools; all 2,000 clients are sticky", sticky(Trouble::None), 1, 2),
        (
            "the canary is 1.5 times as slow; `max_latency_ratio: 2`",
            with_ratio(Trouble::Slow(1.5)),
            1,
            2,
        ),
        ("both pools fail half, for one minute in ten", with(Trouble::SharedOutages), 1, 2),
        (
            "a client sends a failing request at each turn of the canary",
            with(Trouble::ClientInStep),
            1,
            2,
        ),
        (
            "a sticky client sends the canary 100 failing requests a second",
            sticky(Trouble::StickyClient),
            1,
            2,
        ),
    ];
    let (unit, millis) = if is_quick { ("Hours", HOUR) } else { ("Days", 24 * HOUR) };
    text += &format!(
        "\nIn these cases no rollback is wanted.\n\n| Case | {unit} a run | Seeds | Runs rolled back |\n|---|---|---|---|\n"
    );
    for (name, release, length, seeds) in good {
        text += &format!(
            "| {name} | {length} | {seeds} | {} |\n",
            rollbacks(release, length * millis, seeds)
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canary_that_fails_a_third_is_out_within_100_requests_and_an_equal_one_stays() {
        let counts = requests_until_out(with(A_THIRD), 30);
        assert!(counts.len() == 30 && counts[29] <= 100, "{counts:?}");
        for trouble in
            [Trouble::None, Trouble::SharedOutages, Trouble::ClientInStep, Trouble::StickyClient]
        {
            assert_eq!(rollbacks(with(trouble), HOUR / 12, 2), 0);
        }
    }
}
