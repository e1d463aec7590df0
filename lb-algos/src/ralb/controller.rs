use super::Signals;

/// The exponent of a correction. Under 1, because a report lags the traffic that caused it.
const GAIN: f64 = 0.6;
/// Under this mean CPU, reports say more about background work than about requests.
const IDLE_CPU: f64 = 0.05;

/// Turns CPU reports into weight factors.
///
/// JD published RALB's rules but not its update formula, so this one is our own. Each update
/// multiplies a backend's factor by `(pool's mean CPU / its CPU) ^ 0.6`, then rescales the factors
/// to a mean of 1 within `1 / max_ratio ..= max_ratio`. An update is O(n).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Controller {
    /// How far a factor may move from 1, in either direction. At least 1. Default: 2.5.
    pub max_ratio: f64,
}

impl Default for Controller {
    fn default() -> Self {
        Self { max_ratio: 2.5 }
    }
}

/// What else decides a backend's traffic at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// Nothing: the controller steers it.
    Steered,
    /// A slow start holds it back, so its low CPU says nothing. Its factor can only fall.
    Ramping,
    /// It is meant to get exactly its weight, as when an operator has set that. Its factor is 1.
    Pinned,
    /// It gets no traffic. It will come back at the lowest factor, and climb.
    Unavailable,
}

/// One backend, as an update sees it.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    signals: &'a Signals,
    weight: f64,
    standing: Standing,
}

impl<'a> Member<'a> {
    /// `weight` is the one that the factor multiplies.
    pub fn new(signals: &'a Signals, weight: u32, standing: Standing) -> Self {
        Self { signals, weight: weight.into(), standing }
    }
}

impl Controller {
    /// Closes every member's window of reports and moves its factor. Call it from one timer, about
    /// every 3 s: long enough for a backend's 1 s mean to show the last correction.
    pub fn update(&self, members: &[Member<'_>]) {
        let ceiling = self.max_ratio.max(1.0);
        let floor = ceiling.recip();
        let mut steered = Vec::new();
        let mut ramping = Vec::new();
        for member in members {
            let mut state = member.signals.0.lock();
            state.close_window();
            state.cpu_factor = match member.standing {
                Standing::Pinned => 1.0,
                Standing::Unavailable => floor,
                _ => state.cpu_factor.clamp(floor, ceiling),
            };
            let recovered = std::mem::replace(
                &mut state.was_unavailable,
                member.standing == Standing::Unavailable,
            );
            match (member.standing, state.cpu) {
                (Standing::Steered, Some(cpu)) if !recovered => {
                    steered.push((member, cpu, state.cpu_factor));
                }
                (Standing::Ramping, Some(cpu)) => ramping.push((member, cpu)),
                _ => {}
            }
        }
        let mean_cpu = steered.iter().map(|&(_, cpu, _)| cpu).sum::<f64>() / steered.len() as f64;
        if steered.is_empty() || mean_cpu < IDLE_CPU {
            return;
        }
        for (member, cpu) in ramping {
            let mut state = member.signals.0.lock();
            state.cpu_factor = (state.cpu_factor * (mean_cpu / cpu).powf(GAIN).min(1.0)).max(floor);
        }
        for (_, cpu, factor) in &mut steered {
            *factor *= (mean_cpu / *cpu).powf(GAIN);
        }
        let whole: f64 = steered.iter().map(|(member, ..)| member.weight).sum();
        let mut scale = 1.0;
        for _ in 0..16 {
            let scaled: f64 = steered
                .iter()
                .map(|(member, _, factor)| member.weight * (factor * scale).clamp(floor, ceiling))
                .sum();
            if scaled > 0.0 {
                scale *= whole / scaled;
            }
        }
        for (member, _, factor) in steered {
            member.signals.0.lock().cpu_factor = (factor * scale).clamp(floor, ceiling);
        }
    }
}
