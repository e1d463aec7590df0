//! Recent changes, for someone who comes to look after the event.

use std::time::Duration;

use evenkeel_config::Address;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

/// Counted by kind, so that a day of deploys cannot push out the last failure.
const MAX_LINES_A_KIND: usize = 20;
const MAX_EXAMPLES: usize = 3;
const MAX_DETAIL_CHARS: usize = 400;
/// Like changes share a line while they come at most this far apart,
const MAX_GAP: Duration = Duration::from_secs(10);
/// and for at most this long, so that a burst still stands out from a steady trickle.
const MAX_SPAN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Joined,
    Left,
    Handover,
    Up,
    /// An ejection has run out.
    TriedAgain,
    Unhealthy,
    Ejected,
    Drained,
    Down,
    Weight,
    Algorithm,
    /// An operator has moved a split, or its override has lapsed.
    Split,
    RolledBack,
    PanicBegan,
    PanicEnded,
    SourceFailed,
    SourceRecovered,
    Started,
    Reloaded,
    ReloadRefused,
}

/// One change, or a run of like ones.
#[derive(Clone)]
pub struct Line {
    pub change: Change,
    pub first: Instant,
    pub last: Instant,
    /// Of changes: a backend that flaps counts each time.
    pub count: u64,
    /// The first few backends, each with its latest detail.
    pub examples: Vec<Example>,
    /// Whether backends beyond `examples` changed too.
    pub has_more: bool,
}

#[derive(Clone, Serialize)]
pub struct Example {
    pub backend: Option<Address>,
    pub detail: String,
}

/// Its lines are in the order of their last change.
#[derive(Default)]
pub struct Journal(Mutex<Vec<Line>>);

impl Journal {
    /// Notes a change to a whole pool or gateway. Only exact repeats share a line.
    pub fn note(&self, change: Change, detail: &str, now: Instant) {
        let detail = shorten(detail);
        let mut lines = self.0.lock();
        let is_repeat = |line: &Line| line.examples.iter().all(|other| other.detail == detail);
        let line = extend(&mut lines, change, now, is_repeat);
        line.examples = vec![Example { backend: None, detail }];
    }

    /// Calls `detail` only if the backend becomes an example, so a mass change allocates little. It is given
    /// the backend's earlier detail on the same line.
    pub(crate) fn note_backend(
        &self,
        change: Change,
        address: Address,
        detail: impl FnOnce(Option<&str>) -> String,
        now: Instant,
    ) {
        let mut lines = self.0.lock();
        let line = extend(&mut lines, change, now, |_| true);
        let earlier = line.examples.extract_if(.., |one| one.backend == Some(address)).next();
        if line.examples.len() < MAX_EXAMPLES {
            let detail = detail(earlier.as_ref().map(|earlier| &*earlier.detail));
            line.examples.push(Example { backend: Some(address), detail: shorten(&detail) });
        } else {
            line.has_more = true;
        }
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Oldest first.
    pub fn lines(&self) -> Vec<Line> {
        self.0.lock().clone()
    }
}

/// Counts a change on the latest line of its kind if that is still open and `fits`, or on a new one.
fn extend(
    lines: &mut Vec<Line>,
    change: Change,
    now: Instant,
    fits: impl Fn(&Line) -> bool,
) -> &mut Line {
    let is_serving = |line: &Line| now - line.last <= MAX_GAP && now - line.first <= MAX_SPAN;
    let latest = lines.iter().rposition(|line| line.change == change);
    let line = match latest.filter(|&at| is_serving(&lines[at]) && fits(&lines[at])) {
        Some(at) => lines.remove(at),
        None => {
            let mut of_kind = (0..lines.len()).rev().filter(|&at| lines[at].change == change);
            if let Some(oldest) = of_kind.nth(MAX_LINES_A_KIND - 1) {
                lines.remove(oldest);
            }
            Line { change, first: now, last: now, count: 0, examples: Vec::new(), has_more: false }
        }
    };
    lines.push_mut(Line { last: now, count: line.count + 1, ..line })
}

fn shorten(text: &str) -> String {
    match text.char_indices().nth(MAX_DETAIL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(journal: &Journal, change: Change, port: u16, now: Instant) {
        journal.note_backend(
            change,
            Address::Ip(([127, 0, 0, 1], port).into()),
            |_| String::new(),
            now,
        );
    }

    fn counts(journal: &Journal) -> Vec<(Change, u64)> {
        journal.lines().iter().map(|line| (line.change, line.count)).collect()
    }

    #[test]
    fn a_day_of_churn_is_bounded_and_leaves_the_last_failure() {
        let (journal, start) = (Journal::default(), Instant::now());
        note(&journal, Change::Unhealthy, 1, start);
        for second in 0..86_400 {
            note(&journal, Change::Joined, second as u16, start + Duration::from_secs(second));
        }
        let counts = counts(&journal);
        assert_eq!(counts.len(), 1 + MAX_LINES_A_KIND);
        assert_eq!(counts[..2], [(Change::Unhealthy, 1), (Change::Joined, 61)]);
        assert!(journal.lines().iter().all(|line| line.examples.len() <= MAX_EXAMPLES));
    }

    #[test]
    fn a_flapping_backend_is_named_once_and_its_last_change_comes_last() {
        let (journal, now) = (Journal::default(), Instant::now());
        for change in [Change::Ejected, Change::Up, Change::Ejected] {
            note(&journal, change, 1, now);
        }
        assert_eq!(counts(&journal), [(Change::Up, 1), (Change::Ejected, 2)]);
        assert!(journal.lines().iter().all(|line| line.examples.len() == 1 && !line.has_more));
        note(&journal, Change::Ejected, 1, now + 2 * MAX_GAP);
        assert_eq!(counts(&journal)[2], (Change::Ejected, 1));
    }

    #[test]
    fn notes_share_a_line_only_if_equal_and_long_ones_are_cut() {
        let (journal, now) = (Journal::default(), Instant::now());
        for detail in ["a", "a", &"é".repeat(1000)] {
            journal.note(Change::SourceFailed, detail, now);
        }
        assert_eq!(counts(&journal), [(Change::SourceFailed, 2), (Change::SourceFailed, 1)]);
        assert_eq!(journal.lines()[1].examples[0].detail.chars().count(), MAX_DETAIL_CHARS + 1);
    }
}
