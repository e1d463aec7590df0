//! SWRR as nginx computes it: the oracle of the tests and the baseline of the benchmarks.

/// The endless order, by a scan of all backends for each pick.
pub fn scan(weights: &[u32]) -> impl Iterator<Item = usize> {
    let total: i64 = weights.iter().copied().map(i64::from).sum();
    let mut backends: Vec<(i64, i64)> = weights.iter().map(|&weight| (weight.into(), 0)).collect();
    std::iter::from_fn(move || {
        let (mut winner, mut highest) = (None, 0);
        for (index, (weight, credit)) in backends.iter_mut().enumerate() {
            *credit += *weight;
            if *credit > highest {
                (winner, highest) = (Some(index), *credit);
            }
        }
        backends[winner?].1 -= total;
        winner
    })
}
