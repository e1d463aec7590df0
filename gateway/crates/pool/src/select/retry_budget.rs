use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(10);
/// Retries that even a pool with no other traffic may make in a window.
const FLOOR: u64 = 10;

/// Keeps retries of requests that a backend may have worked on from multiplying an overload.
#[derive(Default)]
pub struct RetryBudget(Mutex<Option<Window>>);

struct Window {
    start: Instant,
    requests_before: u64,
    spent: u64,
}

impl RetryBudget {
    /// Takes one retry if fewer than the floor plus `percent` of this window's requests are spent.
    /// `requests` counts all that the pool has ever had.
    pub fn spend(&self, percent: u32, requests: u64, now: Instant) -> bool {
        let mut window = self.0.lock();
        window.take_if(|window| now - window.start >= WINDOW);
        let window =
            window.get_or_insert(Window { start: now, requests_before: requests, spent: 0 });
        let earned = requests.saturating_sub(window.requests_before) * u64::from(percent) / 100;
        let is_allowed = percent > 0 && window.spent < FLOOR + earned;
        window.spent += u64::from(is_allowed);
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_are_the_floor_plus_a_share_of_the_requests() {
        let (budget, now) = (RetryBudget::default(), Instant::now());
        assert_eq!(
            (5_000..=6_000).filter(|&requests| budget.spend(20, requests, now)).count(),
            210
        );
        assert!(!budget.spend(20, 6_000, now) && budget.spend(20, 6_000, now + WINDOW));
        assert!(!RetryBudget::default().spend(0, 9, now));
    }
}
