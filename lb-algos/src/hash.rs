use std::ops::Range;

use rand::RngExt;
use xxhash_rust::xxh3::xxh3_64;

use crate::shares::weighted;
use crate::{Pick, Selector};

/// Backends fall into 2^8 groups by their names. Changing this would move every key.
const GROUP_BITS: u32 = 8;

/// Weighted consistent hashing: the same key goes to the same backend in every process that has the
/// same names and weights, in whatever order.
///
/// It is rendezvous hashing in two levels: a key chooses among at most 256 groups by their summed
/// weights, then among the group's backends. Shares are exact in expectation. A change moves the
/// keys that it must, and at most about as many again. A pick scores up to 256 + n / 256 contenders.
///
/// There is no table, so memory is 28 bytes a backend and a build is O(n log n). Maglev's table
/// would have to change size with the pool, and each change of size moves every key.
///
/// A key whose backend is refused goes to a second one that is also the same everywhere, and a ramp
/// takes over keys one by one. A pick [without a key](Pick::with_key) draws by weight.
pub struct ConsistentHash {
    groups: Box<[Contender]>,
    /// Each group's part of `backends`.
    spans: Box<[Range<usize>]>,
    backends: Box<[Contender]>,
    /// The caller's index for each entry of `backends`.
    indexes: Box<[u32]>,
    weighted: Box<[u32]>,
    /// The position in `backends` of each of the caller's indexes.
    positions: Box<[u32]>,
}

#[derive(Clone, Copy)]
struct Contender {
    id: u64,
    weight: f64,
}

impl ConsistentHash {
    /// Takes each backend's name, such as its address, and weight.
    pub fn new<N: AsRef<[u8]>>(backends: impl IntoIterator<Item = (N, u32)>) -> Self {
        let (ids, weights): (Vec<u64>, Vec<u32>) =
            backends.into_iter().map(|(name, weight)| (xxh3_64(name.as_ref()), weight)).unzip();
        let weighted = weighted(&weights);
        let mut indexes = weighted.clone();
        indexes.sort_unstable_by_key(|&index| ids[index as usize]);
        let mut positions = vec![0; ids.len()];
        (0..).zip(&indexes).for_each(|(position, &index)| positions[index as usize] = position);
        let backends: Box<[Contender]> = (indexes.iter())
            .map(|&index| Contender {
                id: ids[index as usize],
                weight: weights[index as usize].into(),
            })
            .collect();

        let group_of = |backend: &Contender| backend.id >> (u64::BITS - GROUP_BITS);
        let (mut groups, mut spans, mut start) = (Vec::new(), Vec::new(), 0);
        for members in backends.chunk_by(|a, b| group_of(a) == group_of(b)) {
            let weight = members.iter().map(|member| member.weight).sum();
            groups.push(Contender { id: mix(group_of(&members[0]) + 1), weight });
            spans.push(start..start + members.len());
            start += members.len();
        }
        Self {
            groups: groups.into(),
            spans: spans.into(),
            backends,
            indexes,
            weighted,
            positions: positions.into(),
        }
    }
}

impl Selector for ConsistentHash {
    fn weighted(&self) -> &[u32] {
        &self.weighted
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        let key = match pick.key {
            Some(key) => mix(key.wrapping_add(pick.offered as u64)),
            None => pick.rng.next_u64(),
        };
        let span = self.spans.get(rendezvous(&self.groups, key))?.clone();
        Some(self.indexes[span.start + rendezvous(&self.backends[span], key)] as usize)
    }

    fn roll(&self, pick: &mut Pick<'_>, index: usize) -> f64 {
        let backend = self.positions.get(index).and_then(|&at| self.backends.get(at as usize));
        match pick.key.zip(backend) {
            Some((key, backend)) => uniform(!key, backend.id),
            None => pick.rng.random(),
        }
    }
}

/// The position of the contender whose exponential draw for `key`, over its weight, is least. Each
/// contender wins in proportion to its weight.
fn rendezvous(contenders: &[Contender], key: u64) -> usize {
    let (mut winner, mut least) = (0, f64::INFINITY);
    for (position, contender) in contenders.iter().enumerate() {
        let draw = uniform(key, contender.id);
        // -ln(1 - x) is at least x, so most contenders lose without a logarithm.
        if draw < least * contender.weight {
            let score = -(1.0 - draw).ln() / contender.weight;
            if score < least {
                (winner, least) = (position, score);
            }
        }
    }
    winner
}

/// A number in `0.0..1.0` that is fixed by `key` and `id` together.
fn uniform(key: u64, id: u64) -> f64 {
    (mix(key ^ id) >> 11) as i64 as f64 / (1_u64 << 53) as f64
}

/// The output function of SplitMix64.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
