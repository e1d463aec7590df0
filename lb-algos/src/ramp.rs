use std::time::Duration;

/// The share at which a ramp starts. It is above zero, so that a pick among backends that all began
/// their ramps together passes over 20 turns on average rather than all of them.
const FLOOR: f64 = 0.05;

/// The share of its turns that a backend takes `age` into a slow start of length `window`.
///
/// Linear in time, from 5% to 1. Pass it to a selector as [`Admission::Share`](crate::Admission):
/// a ramp then needs no rebuild, and works for a weight of 1.
pub fn ramp(age: Duration, window: Duration) -> f64 {
    if age >= window { 1.0 } else { age.div_duration_f64(window).max(FLOOR) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn climbs_from_the_floor_to_one() {
        let at = |seconds| ramp(Duration::from_secs(seconds), Duration::from_secs(10));
        assert_eq!([at(0), at(3), at(10), at(99)], [0.05, 0.3, 1.0, 1.0]);
        assert_eq!(ramp(Duration::ZERO, Duration::ZERO), 1.0);
    }
}
