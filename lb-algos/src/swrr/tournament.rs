//! The SWRR order from a kinetic tournament tree.
//!
//! Backends of equal weight take turns in index order, so each such class is one contender, whose
//! credit is that of its next member. That credit is a straight line in time until the class has
//! been through all its members. Each node of the tree keeps the winner below it and the step at
//! which that could next change; a step revisits only the nodes whose time has come.

use std::cmp::Reverse;

use crate::shares::total;

const NEVER: u64 = u64::MAX;

/// The endless sequence of backend indexes; empty if no backend has weight.
pub(crate) struct Tournament {
    /// Backend indexes, sorted by weight and then by index.
    members: Box<[u32]>,
    classes: Box<[Class]>,
    /// A binary heap: the root is 1, and class `c` is leaf `classes.len() + c`.
    nodes: Box<[Node]>,
    total_weight: u64,
    step: u64,
}

struct Class {
    weight: u64,
    /// The total weight times the rounds completed, modulo 2^64.
    charged: u64,
    /// Positions in `members`.
    start: u32,
    next: u32,
    end: u32,
}

#[derive(Clone, Copy)]
struct Node {
    winner: u32,
    /// The first step at which `winner` may be wrong, here or anywhere below.
    expires: u64,
}

impl Class {
    /// Both terms wrap in a long run, but a credit stays within a few total weights of zero, so
    /// their difference is exact.
    fn credit(&self, step: u64) -> i64 {
        self.weight.wrapping_mul(step).wrapping_sub(self.charged) as i64
    }
}

impl Tournament {
    pub(crate) fn new(weights: &[u32]) -> Self {
        let mut by_weight: Vec<(u32, u32)> =
            weights.iter().copied().zip(0..).filter(|&(weight, _)| weight > 0).collect();
        by_weight.sort_unstable();
        let mut end = 0;
        let classes: Box<[Class]> = by_weight
            .chunk_by(|a, b| a.0 == b.0)
            .map(|class| {
                let start = end;
                end += class.len() as u32;
                Class { weight: class[0].0.into(), charged: 0, start, next: start, end }
            })
            .collect();
        let branches = classes.iter().map(|_| Node { winner: 0, expires: 0 });
        let leaves = (0..classes.len() as u32).map(|winner| Node { winner, expires: NEVER });
        Self {
            members: by_weight.into_iter().map(|(_, index)| index).collect(),
            nodes: branches.chain(leaves).collect(),
            classes,
            total_weight: total(weights),
            step: 0,
        }
    }

    /// Settles the branch `node` for the current step.
    fn replay(&mut self, node: usize) {
        for child in [2 * node, 2 * node + 1] {
            if self.nodes[child].expires <= self.step {
                self.replay(child);
            }
        }
        let (left, right) = (self.nodes[2 * node], self.nodes[2 * node + 1]);
        let (winner, expires) = self.duel(left.winner, right.winner);
        self.nodes[node] = Node { winner, expires: expires.min(left.expires).min(right.expires) };
    }

    /// The winning class, and the first later step at which the loser is level or ahead.
    ///
    /// Expiring when level, not only when overtaken, means that no result outlives a step on which
    /// a tie-break matters. So a class can move on to its next member without a replay.
    fn duel(&self, a: u32, b: u32) -> (u32, u64) {
        let rank =
            |class: &Class| (class.credit(self.step), Reverse(self.members[class.next as usize]));
        let (first, second) = (&self.classes[a as usize], &self.classes[b as usize]);
        let (id, winner, loser) =
            if rank(first) > rank(second) { (a, first, second) } else { (b, second, first) };
        if loser.weight < winner.weight {
            return (id, NEVER);
        }
        let lead = winner.credit(self.step).abs_diff(loser.credit(self.step));
        (id, self.step + lead.div_ceil(loser.weight - winner.weight).max(1))
    }
}

impl Iterator for Tournament {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        self.step += 1;
        if self.nodes.get(1)?.expires <= self.step {
            self.replay(1);
        }
        let winner = self.nodes[1].winner as usize;
        let class = &mut self.classes[winner];
        let member = self.members[class.next as usize];
        class.next += 1;
        if class.next == class.end {
            class.next = class.start;
            class.charged = class.charged.wrapping_add(self.total_weight);
            let mut node = self.classes.len() + winner;
            while node > 1 {
                node /= 2;
                self.nodes[node].expires = 0;
            }
        }
        Some(member)
    }
}
