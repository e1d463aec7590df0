//! The lines of the journals, as the list of recent changes shows them.

use std::cmp::Reverse;

use evenkeel_pool::{Change, Example, Journal, Line, Pool, Pools};
use serde::Serialize;
use tokio::time::Instant;

/// Counted by kind, as in a journal, so that many pools' deploys cannot push out a failure.
const MAX_LINES_A_KIND: usize = 10;

#[derive(Serialize)]
pub(super) struct ChangeLine {
    change: Change,
    /// The pool that changed, where the list has the changes of several pools.
    pool: Option<String>,
    first_ms_ago: u64,
    last_ms_ago: u64,
    count: u64,
    examples: Vec<Example>,
    has_more: bool,
}

/// The changes to the gateway and to one pool, newest first. Of the changes to splits, it has those that name
/// the pool.
pub(super) fn of_pool(gateway: &Journal, pool: &Pool) -> Vec<ChangeLine> {
    let concerns_pool = |line: &Line| {
        let mut words = line.examples.iter().flat_map(|example| example.detail.split([' ', '=']));
        !matches!(line.change, Change::Split | Change::RolledBack)
            || words.any(|word| word == pool.name)
    };
    let lines = gateway.lines().into_iter().filter(concerns_pool).chain(pool.journal.lines());
    newest_first(lines.map(|line| (None, line)).collect(), usize::MAX)
}

/// The latest changes of each kind to the gateway and to all pools, newest first.
pub(super) fn of_all(gateway: &Journal, pools: &Pools) -> Vec<ChangeLine> {
    let mut lines: Vec<_> = gateway.lines().into_iter().map(|line| (None, line)).collect();
    for (name, pool) in pools {
        lines.extend(pool.journal.lines().into_iter().map(|line| (Some(name.as_str()), line)));
    }
    newest_first(lines, MAX_LINES_A_KIND)
}

fn newest_first(mut lines: Vec<(Option<&str>, Line)>, max_a_kind: usize) -> Vec<ChangeLine> {
    lines.reverse();
    lines.sort_by_key(|(_, line)| Reverse(line.last));
    let now = Instant::now();
    let ms_ago = |time: Instant| (now - time).as_millis() as u64;
    let mut kept = Vec::<ChangeLine>::new();
    for (pool, Line { change, first, last, count, examples, has_more }) in lines {
        if kept.iter().filter(|other| other.change == change).count() < max_a_kind {
            kept.push(ChangeLine {
                change,
                pool: pool.map(str::to_owned),
                first_ms_ago: ms_ago(first),
                last_ms_ago: ms_ago(last),
                count,
                examples,
                has_more,
            });
        }
    }
    kept
}
