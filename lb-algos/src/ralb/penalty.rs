//! The penalty: less traffic for a backend that fails more of it than the others do.
//!
//! CPU reports cannot show failures. A backend that fails fast looks idle, and one that sheds load keeps its CPU
//! pinned at a normal level.

const FLOOR: f64 = 0.01;
/// Recovery begins at 5% an update, which keeps a throttling backend near its limit, and doubles
/// its pace with each clean update, up to fourfold an update.
const FIRST_STEP: f64 = 0.05;
const LARGEST_STEP: f64 = 1.4;
/// The pace of a backend that is back from an absence: 1.5-fold at first.
const RETURN_STEP: f64 = 0.4;
/// A backend that serves less than this is broken rather than full, so once it works again there is
/// no limit to creep up to.
const BROKEN_BELOW: f64 = 0.1;
/// Standard deviations by which failures must exceed the other backends' rate.
const SIGNIFICANCE: f64 = 3.0;

/// The requests that ended, or fell overdue, in one window.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outcomes {
    pub served: f64,
    pub failed: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Penalty {
    factor: f64,
    /// The logarithm of the next rise.
    step: f64,
    was_broken: bool,
}

impl Default for Penalty {
    fn default() -> Self {
        Self { factor: 1.0, step: FIRST_STEP, was_broken: false }
    }
}

impl Outcomes {
    /// The share of its requests that this backend served, as a part of the share that the rest of
    /// `pool` did; `None` if it did no worse than chance explains. So failures that every backend
    /// has alike, from bad requests or overload, penalise no backend.
    fn shortfall(self, pool: Self) -> Option<f64> {
        let count = self.served + self.failed;
        let others = pool.served + pool.failed - count;
        if self.failed == 0.0 || others == 0.0 {
            return None;
        }
        let usual = (pool.failed - self.failed) / others;
        let chance = SIGNIFICANCE * (count * usual * (1.0 - usual)).sqrt();
        // One imagined success keeps a single failure among few requests from meaning too much.
        let served = (self.served + 1.0 - usual) / (count + 1.0);
        (self.failed > count * usual + chance && usual < 1.0).then(|| served / (1.0 - usual))
    }
}

impl Penalty {
    pub fn factor(self) -> f64 {
        self.factor
    }

    /// Cuts the traffic to what the backend served, or else lets it recover. `is_applied` says
    /// whether the window's traffic had been cut already.
    pub fn update(&mut self, own: Outcomes, pool: Outcomes, is_applied: bool) {
        if let Some(served) = own.shortfall(pool) {
            let factor = (served * if is_applied { self.factor } else { 1.0 }).max(FLOOR);
            // The window in which a broken backend heals holds both kinds of outcome.
            let was_broken = own.served < BROKEN_BELOW * (own.served + own.failed)
                || (self.was_broken && self.factor <= FLOOR);
            *self = Self { factor, step: FIRST_STEP, was_broken };
        } else if self.factor < 1.0 {
            if self.was_broken && own.served > 0.0 {
                self.step = LARGEST_STEP;
            }
            self.factor = (self.factor * self.step.exp()).min(1.0);
            self.step = (2.0 * self.step).min(LARGEST_STEP);
        }
    }

    /// Makes a backend that is out of rotation return with at most `factor`.
    pub fn hold_at(&mut self, factor: f64) {
        self.factor = self.factor.min(factor).max(FLOOR);
        self.step = RETURN_STEP;
    }

    /// Makes a backend that was taken out of rotation for failing return at the floor.
    pub fn hold_as_broken(&mut self) {
        *self = Self { factor: FLOOR, step: FIRST_STEP, was_broken: true };
    }
}
