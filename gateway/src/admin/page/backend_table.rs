//! Searches and sorts a pool's backends, so that the page need fetch only those that it shows.
//!
//! All of it is O(n), and nothing is kept between polls.

use std::fmt::Write;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::Address;
use evenkeel_pool::{Member, Severity, Snapshot};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::admin::views::BackendView;

const STATES: [&str; 6] = ["up", "handover", "unhealthy", "ejected", "drain", "down"];
const HOT_CPU: f64 = 0.9;
/// Below this, a rate over five seconds is too few requests to judge a share by.
const MIN_TELLING_QPS: f64 = 5.0;

/// Figures go from high to low, and addresses from low to high. Ties go by address.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    #[default]
    Worst,
    Address,
    Share,
    Qps,
    Cpu,
    Latency,
    InFlight,
    Failures,
    #[serde(rename = "5xx")]
    Responses5xx,
    Weight,
}

/// Words that must all occur in a backend's row: its address, its badge or its reason. `localhost` finds
/// loopback addresses. A state's name matches that state
/// alone, and `override` the backends that have one.
pub(super) struct Search {
    states: Vec<String>,
    wants_override: bool,
    words: Vec<String>,
}

pub(super) struct BackendTable<'a> {
    snapshot: &'a Snapshot,
    now: Instant,
    /// One a member. Read once, so that a sort sees figures that hold still.
    readings: Vec<Reading>,
    total_qps: f64,
}

pub(super) struct Reading {
    pub qps: f64,
    pub cpu: Option<f64>,
    pub latency: Option<f64>,
    intended_share: f64,
}

#[derive(Serialize)]
pub(super) struct Row {
    #[serde(flatten)]
    backend: BackendView,
    /// `None` while the pool has no traffic.
    share: Option<f64>,
    intended_share: f64,
    /// The mean time until a response's head, in seconds.
    latency: Option<f64>,
    is_strained: bool,
    /// It is in rotation, and fails many requests.
    is_failing: bool,
}

/// Over the backends that are meant to get traffic.
#[derive(Serialize)]
pub(super) struct Spread {
    min: f64,
    mean: f64,
    max: f64,
}

impl Search {
    pub fn new(text: &str) -> Self {
        let mut words: Vec<_> = text.split_whitespace().map(str::to_ascii_lowercase).collect();
        let states = words.extract_if(.., |word| STATES.contains(&word.as_str())).collect();
        let wants_override = words.extract_if(.., |word| word == "override").count() > 0;
        Self { states, wants_override, words }
    }
}

impl<'a> BackendTable<'a> {
    pub fn of(snapshot: &'a Snapshot, now: Instant) -> Self {
        let read = |(member, intended_share): (&Member, f64)| Reading {
            qps: member.backend.qps(),
            cpu: member.backend.signals.cpu(),
            latency: member.backend.latency_seconds(),
            intended_share,
        };
        let readings: Vec<_> =
            snapshot.members.iter().zip(snapshot.intended_shares(now)).map(read).collect();
        let total_qps = readings.iter().map(|reading| reading.qps).sum();
        Self { snapshot, now, readings, total_qps }
    }

    pub fn spread(&self, figure: impl Fn(&Reading) -> Option<f64>) -> Option<Spread> {
        let (mut min, mut max, mut sum, mut count) = (f64::MAX, 0.0_f64, 0.0, 0_u32);
        for value in self.readings.iter().filter(|r| r.intended_share > 0.0).filter_map(figure) {
            (min, max, sum, count) = (min.min(value), max.max(value), sum + value, count + 1);
        }
        (count > 0).then(|| Spread { min, mean: sum / f64::from(count), max })
    }

    /// The indexes of the members that match.
    pub fn find(&self, search: &Search) -> Vec<usize> {
        let mut text = String::new();
        let mut has_words = |member: &Member, index| {
            let (address, (_, reason)) =
                (member.backend.address, self.snapshot.state(member, self.now));
            text.clear();
            let _ = write!(text, "{address} {reason}");
            text.extend((self.severity(index) == Severity::Degraded).then_some(" strained"));
            text.extend(self.is_failing(index).then_some(" failing"));
            text.extend(
                matches!(address, Address::Ip(ip) if ip.ip().is_loopback()).then_some(" localhost"),
            );
            text.make_ascii_lowercase();
            search.words.iter().all(|word| text.contains(word))
        };
        let is_match = |&index: &usize| {
            let member = &self.snapshot.members[index];
            (search.states.is_empty() || search.states.iter().any(|state| state == member.state()))
                && (!search.wants_override || member.overridden != Default::default())
                && (search.words.is_empty() || has_words(member, index))
        };
        (0..self.readings.len()).filter(is_match).collect()
    }

    /// The rows that would be at `range` if all `indices` were sorted. It must lie within them.
    pub fn rows(
        &self,
        indices: Vec<usize>,
        order: Order,
        is_reversed: bool,
        range: Range<usize>,
    ) -> Vec<Row> {
        if range.is_empty() {
            return Vec::new();
        }
        let sign = if is_reversed { 1.0 } else { -1.0 };
        // Unknown figures come last either way.
        let key = |index| self.figure(index, order).map_or(f64::INFINITY, |figure| sign * figure);
        let mut keyed: Vec<_> = indices.into_iter().map(|index| (key(index), index)).collect();
        let by_key = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        keyed.select_nth_unstable_by(range.end - 1, by_key);
        keyed[..range.end].select_nth_unstable_by(range.start, by_key);
        keyed[range.clone()].sort_unstable_by(by_key);
        keyed[range].iter().map(|&(_, index)| self.row(index)).collect()
    }

    pub fn row_of(&self, address: Address) -> Option<Row> {
        let index = self.snapshot.members.binary_search_by_key(&address, |m| m.backend.address);
        index.ok().map(|index| self.row(index))
    }

    fn row(&self, index: usize) -> Row {
        let Reading { qps, latency, intended_share, .. } = self.readings[index];
        Row {
            backend: BackendView::of(self.snapshot, &self.snapshot.members[index], self.now),
            share: (self.total_qps > 0.0).then(|| qps / self.total_qps),
            intended_share,
            latency,
            is_failing: self.is_failing(index),
            is_strained: self.severity(index) == Severity::Degraded,
        }
    }

    fn figure(&self, index: usize, order: Order) -> Option<f64> {
        let (member, reading) = (&self.snapshot.members[index], &self.readings[index]);
        let counters = &member.backend.counters;
        Some(match order {
            Order::Worst => self.badness(index),
            Order::Address => -(index as f64),
            Order::Share => (reading.qps - self.intended_qps(reading)).abs(),
            Order::Qps => reading.qps,
            Order::Cpu => reading.cpu?,
            Order::Latency => reading.latency?,
            Order::InFlight => counters.in_flight.load(Relaxed).into(),
            Order::Failures => counters.failures.load(Relaxed) as f64,
            Order::Responses5xx => counters.responses_5xx.load(Relaxed) as f64,
            Order::Weight => member.weight().into(),
        })
    }

    fn intended_qps(&self, reading: &Reading) -> f64 {
        reading.intended_share * self.total_qps
    }

    fn is_failing(&self, index: usize) -> bool {
        self.snapshot.members[index].is_up() && self.severity(index) == Severity::Failing
    }

    fn severity(&self, index: usize) -> Severity {
        let is_hot = self.readings[index].cpu.is_some_and(|cpu| cpu >= HOT_CPU);
        match self.snapshot.severity(&self.snapshot.members[index]) {
            Severity::None if is_hot => Severity::Degraded,
            severity => severity,
        }
    }

    /// The digits are the severity, whether it is far from its share, and its CPU. The steps are
    /// coarse so that noise does not shuffle the rows under the reader's eyes.
    fn badness(&self, index: usize) -> f64 {
        let reading = &self.readings[index];
        let intended = self.intended_qps(reading);
        let (low, high) = (reading.qps.min(intended), reading.qps.max(intended));
        let is_astray = high >= MIN_TELLING_QPS && high > 2.0 * low;
        let cpu_step = (reading.cpu.unwrap_or(0.0).min(1.0) * 4.0).floor();
        f64::from(self.severity(index) as u16 * 100 + u16::from(is_astray) * 10) + cpu_step
    }
}
