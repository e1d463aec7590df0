//! A policy that weighs latency, errors, requests in flight and CPU together, and sends no probes.
//!
//! A pick takes the cheapest of two draws by weight and the last eight backends to have answered,
//! which have just shown that they have room. A backend costs
//!
//! ```text
//! (1 + requests awaiting its answer) * exp(1.3 * slowness + 6 * errors + bias)
//! ```
//!
//! The bias moves over several seconds. It evens out CPU use if the backends report that, and
//! otherwise the tails of their latencies.
//!
//! The first draw keeps the request unless another is cheaper by a margin, which is wide while the
//! pool has CPU to spare. A quiet pool therefore follows its weights.
//!
//! In an overload, when requests both queue and fail, a pick takes the cheapest of three draws, and
//! requests that await an answer count for little. That shortens the queues.
//!
//! The constants come from the simulator in Evenkeel's repository.

mod baseline;
mod history;
mod number;
mod overload;
#[cfg(feature = "serde")]
mod saved;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use arc_swap::ArcSwap;
use rand::Rng;

pub use self::baseline::Baseline;
use self::baseline::{CLASSES, POOL_MEMORY};
use self::history::FAULTY;
pub use self::history::History;
use self::number::Number;
use self::overload::Survey;
#[cfg(feature = "serde")]
pub use self::saved::{SavedBaseline, SavedHistory};
use crate::ralb::{GOLDEN_STRIDE, Outcome, scaled_weights};
use crate::shares::Shares;
use crate::{Admission, Pick, Selector};

const RESPONDERS: usize = 8;
/// A latency in seconds. A pool whose usual latency is higher has no long polls to excuse.
const SLOW: f64 = 1.0;
/// A first draw with this factor is so much worse that weights no longer protect it.
const BROKEN: f64 = 20.0;
/// The smallest margin that keeps a quiet pool within a factor of two of its weights. A wider one
/// costs tail latency.
const MARGIN_WITHOUT_REPORTS: f64 = 0.25;

/// A selector that prefers backends that are quick, sound and idle, by [this cost](self).
///
/// It learns only from what it is told: report each request through [`begin`](Self::begin). A pick
/// is O(1), takes no lock and allocates nothing. A build and an update are O(n).
///
/// ```
/// use std::time::Duration;
///
/// use lb_algos::{Adaptive, Admission, Pick, Selector, ralb::Outcome};
///
/// let mut rng = rand::rng();
/// let selector = Adaptive::new(&[1, 1, 1], &mut rng);
/// let mut picks = [0; 3];
/// for _ in 0..300 {
///     let index = selector.pick(Pick::first(&|_| Admission::Full, &mut rng)).unwrap();
///     let request = selector.begin(index).unwrap();
///     request.end(Outcome::Served, Duration::from_millis([10, 10, 200][index]), 0);
///     picks[index] += 1;
/// }
/// // From a timer:
/// selector.update(Duration::from_secs(1), &mut rng);
/// assert!(picks[2] < 10);
/// ```
#[derive(Clone)]
pub struct Adaptive {
    shared: Arc<Shared>,
    #[cfg(feature = "pingora")]
    pub(crate) backends: crate::selector::Backends,
}

struct Shared {
    members: Box<[(f64, Arc<History>)]>,
    weighted: Box<[u32]>,
    baseline: Arc<Baseline>,
    ring: ArcSwap<Shares>,
    point: AtomicU64,
    responders: [AtomicU32; RESPONDERS],
    oldest_responder: AtomicUsize,
    margin: Number,
    is_overloaded: AtomicBool,
}

/// A request that awaits its answer. Dropped, it counts as abandoned.
#[must_use]
pub struct Request {
    shared: Arc<Shared>,
    index: u32,
    updates: u32,
    answer: Option<(bool, Duration, u8)>,
}

impl Adaptive {
    /// Builds a selector that knows nothing of its backends yet.
    pub fn new(weights: &[u32], rng: &mut dyn Rng) -> Self {
        Self::resumed(weights.iter().map(|&weight| (weight, Arc::default())), Arc::default(), rng)
    }

    /// Carries on with what earlier selectors have learned. `members` are weights with their histories.
    pub fn resumed(
        members: impl IntoIterator<Item = (u32, Arc<History>)>,
        baseline: Arc<Baseline>,
        rng: &mut dyn Rng,
    ) -> Self {
        let members: Box<[_]> =
            members.into_iter().map(|(weight, history)| (weight.into(), history)).collect();
        let ring = ring(&members, &baseline);
        let is_overloaded = members.iter().any(|(_, own)| own.state.lock().overload.is_some());
        let shared = Shared {
            weighted: ring.weighted().into(),
            ring: ArcSwap::from_pointee(ring),
            point: AtomicU64::new(rng.next_u64()),
            responders: [u32::MAX; RESPONDERS].map(AtomicU32::new),
            oldest_responder: AtomicUsize::new(0),
            margin: Number::new(margin(mean_cpu(&members))),
            is_overloaded: is_overloaded.into(),
            members,
            baseline,
        };
        Self {
            shared: Arc::new(shared),
            #[cfg(feature = "pingora")]
            backends: Box::default(),
        }
    }

    /// The history of the backend at `index`, which takes its CPU reports.
    pub fn history(&self, index: usize) -> Option<&Arc<History>> {
        self.shared.members.get(index).map(|(_, history)| history)
    }

    /// The pool's usual latencies and failure rate.
    pub fn baseline(&self) -> &Arc<Baseline> {
        &self.shared.baseline
    }

    /// Notes a request sent to the backend at `index`, if there is one.
    pub fn begin(&self, index: usize) -> Option<Request> {
        let history = self.history(index)?;
        let mut state = history.state.lock();
        (state.awaiting[0], state.begun) = (state.awaiting[0] + 1, state.begun.saturating_add(1));
        history.load.set(state.load());
        Some(Request {
            shared: self.shared.clone(),
            index: index as u32,
            updates: state.updates,
            answer: None,
        })
    }

    /// Lets what is known fade, moves the biases, and re-weights the draws. Call it about once a second.
    pub fn update(&self, elapsed: Duration, rng: &mut dyn Rng) {
        let Shared { members, baseline, .. } = &*self.shared;
        let (seconds, count) = (elapsed.as_secs_f64().clamp(0.001, 3.0), members.len() as f64);
        let (mut begun, mut old, mut total_weight) = (0.0, 0.0, f64::MIN_POSITIVE);
        let mut survey = Survey::default();
        for (weight, history) in members {
            let mut state = history.state.lock();
            if state.updates.wrapping_sub(state.served_at_update) > 1 {
                state.stuck += f64::from(state.awaiting[1]);
            }
            state.awaiting = [0, state.awaiting[0], state.awaiting[1] + state.awaiting[2]];
            state.updates = state.updates.wrapping_add(1);
            state.report.take_if(|report| report.age > 10.0 + report.lag);
            let sent = f64::from(std::mem::take(&mut state.begun));
            begun += sent;
            old += f64::from(state.awaiting[2]);
            total_weight += weight;
            survey.add(&mut state, *weight, sent, seconds);
        }
        baseline.track_lowest(seconds);
        let overload = survey.overload(begun, seconds, baseline);
        // Histories fade over the time that a backend takes to get 20 requests.
        let memory = (20.0 * count * seconds / begun).clamp(2.0, 20.0);
        let (kept, cpu) = ((-seconds / memory).exp(), mean_cpu(members));
        // Where most requests take long, old requests are real work and none is excused.
        let is_slow = baseline.usual.get() > SLOW.ln();
        for (weight, history) in members {
            let state = &mut *history.state.lock();
            for sum in
                [&mut state.deviations, &mut state.served, &mut state.failed, &mut state.ended]
            {
                *sum *= kept;
            }
            let is_serving = state.has_just_served();
            state.overload = overload.map(|pool| pool.of_backend(*weight, is_serving));
            state.steer_by_cpu(cpu, seconds);
            state.steer_by_tail(cpu.is_none().then_some(baseline), seconds);
            state.stuck *= kept;
            state.excused = if is_slow { 0.0 } else { 2.0 + 2.0 * old * (weight / total_weight) };
            history.load.set(state.load());
        }
        self.shared.ring.store(Arc::new(ring(members, baseline)));
        self.shared.margin.set(margin(cpu));
        self.shared.is_overloaded.store(overload.is_some(), Relaxed);
        // In a quiet pool, carrying on from the same point would skew the shares, as
        // `Ralb::reweighted` explains.
        if begun < 2.0 * count {
            self.shared.point.store(rng.next_u64(), Relaxed);
        }
    }
}

impl Selector for Adaptive {
    fn weighted(&self) -> &[u32] {
        &self.shared.weighted
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        let Shared { members, ring, point, responders, margin, is_overloaded, .. } = &*self.shared;
        let ring = ring.load();
        let first = if pick.is_retry {
            ring.draw(pick.rng)
        } else {
            ring.at(point.fetch_add(GOLDEN_STRIDE, Relaxed))
        }?;
        // A backend in slow start gets its part of its own turns and no others. Pingora refuses offers
        // without saying so, and must not be offered the same one for ever.
        if pick.fleet.admission(first) != Admission::Full || pick.offered > 4 {
            return Some(first);
        }
        let (first_weight, history) = &members[first];
        let (load, factor) = (history.load.get(), history.factor.get());
        // A queue is evidence, not noise, so it narrows the margin.
        let mut best = (first, (1.0 + load) * factor / (1.0 + margin.get() / (1.0 + 0.3 * load)));
        let fleet = pick.fleet;
        let mut consider = |index: usize| {
            let Some((weight, history)) = members.get(index) else { return };
            // A weight is a capacity. The request itself costs more on another weight, lighter or heavier,
            // so that noise cannot shift requests from one weight to another.
            let ratio = first_weight / weight;
            let request = if factor < BROKEN { ratio.max(ratio.recip().min(3.0)) } else { 1.0 };
            let cost = (history.load.get() * ratio.min(request) + request) * history.factor.get();
            if cost < best.1 && fleet.admission(index) == Admission::Full {
                best = (index, cost);
            }
        };
        consider(ring.draw(pick.rng)?);
        if is_overloaded.load(Relaxed) {
            // With requests in flight discounted, nothing would stop a rush to one responder.
            consider(ring.draw(pick.rng)?);
        } else {
            for responder in responders {
                consider(responder.load(Relaxed) as usize);
            }
        }
        Some(best.0)
    }
}

impl Request {
    /// Ends the request and records its outcome.
    ///
    /// `latency` is the time to the head of the answer, so that a long download counts for nothing.
    /// It is compared with the latencies of other requests of the same `class`, which may be a hash
    /// of the route.
    pub fn end(mut self, outcome: Outcome, latency: Duration, class: u64) {
        let class = (class % CLASSES as u64) as u8;
        self.answer =
            (outcome != Outcome::Abandoned).then_some((outcome == Outcome::Served, latency, class));
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let Shared { members, baseline, responders, oldest_responder, .. } = &*self.shared;
        let history = &members[self.index as usize].1;
        let mut state = history.state.lock();
        let age = state.updates.wrapping_sub(self.updates).min(2) as usize;
        state.awaiting[age] = state.awaiting[age].saturating_sub(1);
        history.load.set(state.load());
        let Some((is_served, latency, class)) = self.answer else { return };
        baseline.failing.approach(f64::from(!is_served), POOL_MEMORY);
        state.note_ended(is_served);
        if is_served {
            state.note_served(baseline.deviation(class, latency), baseline);
            if responders.iter().all(|responder| responder.load(Relaxed) != self.index) {
                responders[oldest_responder.fetch_add(1, Relaxed) % RESPONDERS]
                    .store(self.index, Relaxed);
            }
        }
        history.load.set(state.load());
        history.factor.set(state.factor(baseline));
    }
}

/// Builds the shares that picks draw from, and brings each backend's cost factor up to date. Every
/// backend keeps 2% of its weight, so that it is tried again.
fn ring(members: &[(f64, Arc<History>)], baseline: &Baseline) -> Shares {
    let lightest = members
        .iter()
        .map(|(weight, _)| *weight)
        .filter(|&weight| weight > 0.0)
        .fold(f64::MAX, f64::min);
    let steered = members.iter().map(|(weight, history)| {
        let state = history.state.lock();
        history.factor.set(state.factor(baseline));
        let slowness = state.slowness(baseline);
        let fault = slowness - slowness.clamp(-FAULTY, FAULTY) + 5.0 * state.errors(baseline);
        // However heavy a broken backend is, the others must be drawn too.
        let weight = if history.factor.get() < BROKEN { *weight } else { weight.min(lightest) };
        weight * (-state.bias() - fault).exp().clamp(0.02, 10.0)
    });
    Shares::new(&scaled_weights(&steered.collect::<Vec<_>>()))
}

fn mean_cpu(members: &[(f64, Arc<History>)]) -> Option<f64> {
    let reports = members.iter().filter_map(|(_, history)| history.state.lock().report);
    let (sum, trust) = reports
        .fold((0.0, 0.0), |(sum, trust), own| (sum + own.trust() * own.cpu, trust + own.trust()));
    (trust > 0.0).then(|| (sum / trust).max(0.05))
}

fn margin(mean_cpu: Option<f64>) -> f64 {
    mean_cpu.map_or(MARGIN_WITHOUT_REPORTS, |cpu| (10.0 * (0.7 - cpu)).clamp(0.0, 2.0))
}
