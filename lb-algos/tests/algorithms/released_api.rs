//! Every public item of the first release, used as a caller may use it. A breaking change stops this
//! file from compiling, so add to it, and never change what is here.

#![allow(dead_code, reason = "compiling is the check")]

use std::fmt::Debug;
use std::time::Duration;

use lb_algos::ralb::{
    Basis, Controller, Dispatch, Member, Outcome, Pending, Signals, Standing, scaled_weights,
};
use lb_algos::*;
use rand::Rng;

fn selector<T: Selector + Send + Sync + Unpin + 'static>(_: T) {}
fn value<T: Copy + Debug + PartialEq + Send + Sync, const N: usize>(_: [T; N]) {}
fn choice<T: Copy + Debug + Eq + Send + Sync, const N: usize>(_: [T; N]) {}
fn record<T: Debug + Default + Send + Sync>(_: &T) {}

fn selectors(weights: &[u32], rng: &mut dyn Rng) {
    let mut config = VnswrrConfig::default();
    config.max_init = 1_usize;
    choice([config]);
    choice([Dispatch::default(), Dispatch::Smooth, Dispatch::Random]);
    let _: usize = Vnswrr::new(weights, config, rng).ring_len();
    selector::<Vnswrr>(Vnswrr::new(weights, config, rng));
    selector::<Swrr>(Swrr::new(weights));
    selector::<Swrr>(Swrr::with_random_start(weights, rng));
    selector::<ralb::Ralb>(Ralb::new(weights, Dispatch::Smooth, rng).reweighted(weights, rng));
    selector::<RoundRobin>(RoundRobin::new(weights, rng));
    selector::<Random>(Random::new(weights));
    selector::<LeastConn>(LeastConn::new(weights));
    selector::<Latency>(Latency::new(weights));
    selector::<ConsistentHash>(ConsistentHash::new([("name", 1_u32)]));
    selector::<ConsistentHash>(ConsistentHash::new(vec![(vec![0_u8], 1_u32)]));
}

fn picking(selector: &dyn Selector, fleet: &dyn Fleet, rng: &mut dyn Rng) {
    value([Admission::Refused, Admission::Share(0.5_f64), Admission::Full]);
    let _: Option<usize> = selector.pick(Pick::first(&|_: usize| Admission::Full, rng));
    let _: f64 = selector.roll(&mut Pick::retry(fleet, rng).with_key(&b"key"[..]), 0_usize);
    let _: (u32, Option<Duration>) = (fleet.in_flight(0_usize), fleet.latency(0_usize));
    let _: fn(Duration, Duration) -> f64 = ramp;
    let _: fn(&PeakEwma, Duration, Duration, bool) = PeakEwma::observe;
    let _: fn(&PeakEwma) -> Option<Duration> = PeakEwma::estimate;
    record(&PeakEwma::default());
}

/// Implements only what has no default.
struct Own;

impl Selector for Own {
    fn weighted(&self) -> &[u32] {
        &[]
    }

    fn propose(&self, _: &mut Pick<'_>) -> Option<usize> {
        None
    }
}

impl Fleet for Own {
    fn admission(&self, _: usize) -> Admission {
        Admission::Refused
    }
}

fn steering(signals: &Signals, controller: &Controller) {
    use Standing::*;
    choice([Steered, Ramping, Pinned, Standby, Unavailable, Ejected]);
    choice([Basis::Reports, Basis::NearlyIdle, Basis::NoReports]);
    choice([Outcome::Served, Outcome::Failed, Outcome::Abandoned]);
    record(signals);
    record(controller);
    let mut controller = controller.clone();
    (controller.max_ratio, controller.shadow) = (2.0_f64, true);
    let _: Basis = controller.update(&[Member::new(signals, 1_u32, Steered); 2]);
    let _: fn(&Controller, &Signals) = Controller::admit;
    let _: fn(&[f64]) -> Vec<u32> = scaled_weights;
    let _: fn(&Signals, f64) = Signals::report_cpu;
    let _: fn(&Signals) -> Pending = Signals::begin;
    let _: fn(&Signals, Pending, Outcome) = Signals::end;
    let _: [fn(&Signals); 2] = [Signals::retract, Signals::close_window];
    let _: fn(&Signals, f64, f64) = Signals::restore;
    let _: fn(&Signals) -> Option<f64> = Signals::cpu;
    let _: [fn(&Signals) -> f64; 3] = [Signals::cpu_factor, Signals::penalty, Signals::factor];
}

#[cfg(feature = "pingora")]
fn with_pingora() {
    use std::sync::Arc;

    use lb_algos::pingora::{Offers, RalbFeedback, SwrrConfig};
    use pingora_load_balancing::Backend;
    use pingora_load_balancing::selection::{BackendIter, BackendSelection};

    fn selection<S, C>(_: C)
    where
        S: BackendSelection<Iter = Offers, Config = C>,
        C: Clone + Default + Send + Sync,
    {
    }
    let mut config = SwrrConfig::default();
    config.random_start = true;
    choice([config]);
    selection::<Swrr, SwrrConfig>(config);
    selection::<Vnswrr, VnswrrConfig>(VnswrrConfig::default());
    selection::<Ralb, RalbFeedback>(RalbFeedback::new(Controller::default()));
    let _: fn(&mut Offers) -> Option<&Backend> = BackendIter::next;
    let _: fn(&RalbFeedback, &Backend, f64) = RalbFeedback::report_cpu;
    let _: fn(&RalbFeedback, &Backend) -> Option<Arc<Signals>> = RalbFeedback::signals;
    RalbFeedback::default().update(|_: &Backend| true);
}
