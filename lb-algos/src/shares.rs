//! Weighted choice in constant time.

use rand::Rng;

/// The range of `u64`, cut into one interval a backend in proportion to its weight.
///
/// A guide table (Chen and Asau's method) says where the search for a point starts, so a lookup
/// makes under two comparisons on average. Unlike an alias table it leaves each backend one
/// unbroken interval, which is what keeps a low-discrepancy sequence of points even.
pub(crate) struct Shares {
    weighted: Box<[u32]>,
    /// The last point of each backend's interval, in the order of `weighted`.
    ends: Box<[u64]>,
    /// For each of `weighted.len()` equal buckets, the first interval that reaches into it.
    guide: Box<[u32]>,
}

impl Shares {
    pub(crate) fn new(weights: &[u32]) -> Self {
        let weighted = weighted(weights);
        let total = u128::from(total(weights));
        let mut so_far = 0;
        let ends: Box<[u64]> = weighted
            .iter()
            .map(|&index| {
                so_far += u128::from(weights[index as usize]);
                ((so_far << 64) / total - 1) as u64
            })
            .collect();
        let mut guide = Vec::with_capacity(ends.len());
        for (interval, &end) in (0..).zip(&ends) {
            guide.resize(bucket(end, ends.len()) + 1, interval);
        }
        Self { weighted, ends, guide: guide.into() }
    }

    pub(crate) fn weighted(&self) -> &[u32] {
        &self.weighted
    }

    /// The backend whose interval holds `point`.
    pub(crate) fn at(&self, point: u64) -> Option<usize> {
        let mut interval = *self.guide.get(bucket(point, self.guide.len()))? as usize;
        while self.ends[interval] < point {
            interval += 1;
        }
        Some(self.weighted[interval] as usize)
    }

    pub(crate) fn draw(&self, rng: &mut dyn Rng) -> Option<usize> {
        self.at(rng.next_u64())
    }

    /// Draws two backends, which differ unless one holds nearly all the weight.
    pub(crate) fn draw_two(&self, rng: &mut dyn Rng) -> Option<(usize, usize)> {
        let first = self.draw(rng)?;
        let second = (0..8).filter_map(|_| self.draw(rng)).find(|&second| second != first);
        Some((first, second.unwrap_or(first)))
    }
}

/// The indexes whose weight is above 0.
pub(crate) fn weighted(weights: &[u32]) -> Box<[u32]> {
    (0..).zip(weights).filter(|&(_, &weight)| weight > 0).map(|(index, _)| index).collect()
}

/// Which of `count` equal parts of the range of `u64` holds `point`.
fn bucket(point: u64, count: usize) -> usize {
    ((u128::from(point) * count as u128) >> 64) as usize
}

pub(crate) fn total(weights: &[u32]) -> u64 {
    weights.iter().copied().map(u64::from).sum()
}

/// The length of one SWRR cycle: the total weight over the weights' greatest common divisor.
pub(crate) fn cycle_len(weights: &[u32]) -> u64 {
    let gcd = weights.iter().fold(0, |mut a, &weight| {
        let mut b = weight;
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    });
    total(weights).checked_div(u64::from(gcd)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_meet_exactly() {
        let shares = Shares::new(&[0, 1, 0, 2, 1]);
        let quarter = 1 << 62;
        let points = [0, quarter - 1, quarter, 3 * quarter - 1, 3 * quarter, u64::MAX];
        assert_eq!(points.map(|point| shares.at(point).unwrap()), [1, 1, 3, 3, 4, 4]);
    }
}
