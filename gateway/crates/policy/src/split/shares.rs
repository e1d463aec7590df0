//! The shares of a split: the file's, the operator's, and what rollbacks make of them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use evenkeel_config::{MAX_SHARE, Name};
use evenkeel_pool::RecentTraffic;
use serde::{Deserialize, Serialize};

use crate::split::rollback::finding::RolledBack;

/// The split of one route, or of the routes that share a name and a `split`.
///
/// A reload keeps this object for as long as the file's own shares stay the same. So an override or a
/// rollback needs no copying to outlast a reload, and lapses when those shares change.
pub struct Split {
    pub route: Option<Name>,
    /// The pools with the file's shares, in alphabetical order. Every list of a split has this order.
    pub listed: Vec<(String, u32)>,
    /// The requests of these routes that each pool has had.
    pub traffic: Vec<RecentTraffic>,
    shares: ArcSwap<Shares>,
}

/// The shares in force. Every change makes a new value, so its address tells whether there has been one.
pub struct Shares {
    /// Each pool's share, after the override and the rollbacks. At least one is above 0.
    pub weights: Vec<u32>,
    /// The operator's shares.
    pub overridden: Option<BTreeMap<String, u32>>,
    pub rollbacks: Vec<RolledBack>,
}

/// What has moved a split away from the file's shares, as the state file and an upgrade carry it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SplitOverride {
    pub route: String,
    /// The file's shares when the split was moved. The override holds only while these do.
    pub listed: BTreeMap<String, u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shares: Option<BTreeMap<String, u32>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rollbacks: Vec<RolledBack>,
}

impl Split {
    pub(crate) fn new(route: Option<Name>, listed: &[(String, u32)]) -> Self {
        Self {
            route,
            listed: listed.into(),
            traffic: listed.iter().map(|_| RecentTraffic::default()).collect(),
            shares: ArcSwap::from_pointee(Shares::of_file(listed)),
        }
    }

    pub fn shares(&self) -> Guard<Arc<Shares>> {
        self.shares.load()
    }

    pub fn index_of(&self, pool: &str) -> Option<usize> {
        self.listed.iter().position(|(name, _)| name == pool)
    }

    /// Works out the shares that an operator's override comes to, or says what is wrong with it. Nothing
    /// changes until the result is [put in force](Self::set).
    pub fn plan(&self, overridden: BTreeMap<String, u32>) -> Result<Shares, String> {
        self.shares_with(Some(overridden), Vec::new())
    }

    /// Goes back to the file's shares.
    pub fn reset(&self) {
        self.set(Shares::of_file(&self.listed));
    }

    /// Puts shares in force for the next request, which also ends every rollback.
    pub fn set(&self, shares: Shares) {
        self.shares.store(Arc::new(shares));
    }

    /// Adds a rollback to `judged`, the shares under which the pool was found worse. Returns whether those
    /// were still in force: an operator's change in the meantime wins.
    pub(crate) fn roll_back(&self, judged: &Arc<Shares>, rollback: RolledBack) -> bool {
        let rollbacks = judged.rollbacks.iter().cloned().chain([rollback]).collect();
        self.shares_with(judged.overridden.clone(), rollbacks).is_ok_and(|shares| {
            Arc::ptr_eq(&self.shares.compare_and_swap(judged, Arc::new(shares)), judged)
        })
    }

    /// `None` while the file's shares are in force.
    pub fn stored(&self) -> Option<SplitOverride> {
        let (route, shares) = (self.route.as_ref()?, self.shares());
        shares.is_moved().then(|| SplitOverride {
            route: route.0.to_string(),
            listed: self.listed.iter().cloned().collect(),
            shares: shares.overridden.clone(),
            rollbacks: shares.rollbacks.clone(),
        })
    }

    /// Takes up what another process has stored, or says why that no longer holds.
    pub(crate) fn restore(&self, stored: SplitOverride) -> Result<(), String> {
        if !stored.listed.into_iter().eq(self.listed.iter().cloned()) {
            return Err("the file's shares have changed".into());
        }
        self.shares_with(stored.shares, stored.rollbacks).map(|shares| self.set(shares))
    }

    /// The pools with these shares, as in `canary=5 stable=95`.
    pub fn describe(&self, shares: &Shares) -> impl fmt::Display {
        let each = self.listed.iter().zip(&shares.weights);
        each.map(|((pool, _), share)| format!("{pool}={share}")).collect::<Vec<_>>().join(" ")
    }

    fn shares_with(
        &self,
        overridden: Option<BTreeMap<String, u32>>,
        rollbacks: Vec<RolledBack>,
    ) -> Result<Shares, String> {
        let mut weights: Vec<u32> = match &overridden {
            Some(given) => self.weights_of(given)?,
            None => Shares::of_file(&self.listed).weights,
        };
        for RolledBack { pool, to, .. } in &rollbacks {
            let (from, to) = (self.find(pool)?, self.find(to)?);
            let moved = std::mem::take(&mut weights[from]);
            weights[to] += moved;
        }
        Ok(Shares { weights, overridden, rollbacks })
    }

    /// A pool that is left out gets 0, but only if the others add up to 100. Otherwise `canary=25`, which
    /// is meant as a quarter, would send it everything.
    fn weights_of(&self, given: &BTreeMap<String, u32>) -> Result<Vec<u32>, String> {
        let mut weights = vec![0; self.listed.len()];
        for (pool, &share) in given {
            if share > MAX_SHARE {
                return Err(format!("a share is a whole number from 0 to {MAX_SHARE}"));
            }
            weights[self.find(pool)?] = share;
        }
        let total: u32 = weights.iter().sum();
        match self.listed.iter().find(|(pool, _)| !given.contains_key(pool)) {
            Some((pool, _)) if total != 100 => Err(format!(
                "pool {pool} has no share; give every pool one, or shares that add up to 100"
            )),
            _ if total == 0 => Err("at least one share must be above 0".into()),
            _ => Ok(weights),
        }
    }

    fn find(&self, pool: &str) -> Result<usize, String> {
        self.index_of(pool).ok_or_else(|| {
            let pools: Vec<_> = self.listed.iter().map(|(name, _)| &**name).collect();
            format!("the split has no pool {pool:?}; its pools are {}", pools.join(", "))
        })
    }
}

impl Shares {
    pub fn of_file(listed: &[(String, u32)]) -> Self {
        let weights = listed.iter().map(|&(_, share)| share).collect();
        Self { weights, overridden: None, rollbacks: Vec::new() }
    }

    /// Whether an override or a rollback is in force.
    pub fn is_moved(&self) -> bool {
        self.overridden.is_some() || !self.rollbacks.is_empty()
    }

    pub fn rollback_of(&self, pool: &str) -> Option<&RolledBack> {
        self.rollbacks.iter().find(|rollback| rollback.pool == pool)
    }
}
