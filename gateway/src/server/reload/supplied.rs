//! Puts a supplied configuration in force. Unlike a reload, this waits for no health check, and checks
//! nothing about sources or backends: one tenant's pool must not hold up or refuse another's change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Address, Config, PoolConfig};
use evenkeel_pool::{Health, InitialHealth, Pool};
use tokio::task::{JoinSet, spawn_blocking};

use super::{Reloader, apply_changes};
use crate::health;
use crate::jwks::KeyReaders;

/// How long first checks may take in all. A backend that they do not reach is left to its routine checks.
const FIRST_CHECKS_TIMEOUT: Duration = Duration::from_secs(60);

impl Reloader {
    /// Publishes `config`. Its sources read the shared slices, and so have their backends as they start.
    /// The listeners are left to the caller. After an error, all that serves is as it was.
    ///
    /// The backends that join with the change are presumed healthy, so that a route which moves to them
    /// fails no request. Their first checks are added to `first_checks`, and each decides alone.
    pub async fn apply_supplied(
        &mut self,
        config: Arc<Config>,
        first_checks: &mut JoinSet<()>,
    ) -> anyhow::Result<()> {
        let old = self.shared.generation().clone();
        let pools = self.prepare_pools(&config);
        let changed: Vec<String> =
            self.changed_pools(&pools).map(|(name, _)| name.clone()).collect();
        let generation = self.build_generation(config, old.admin_token.clone(), &pools).await?;

        self.pin_repurposed_pools(&old.config, &generation.config, &pools, changed.iter());
        let newcomers: BTreeMap<_, _> =
            changed.iter().map(|name| (name, pools[name].newcomers())).collect();
        let presumed = newcomers.iter().map(|(&name, addresses)| {
            let health = addresses.iter().map(|&address| (address, Health::PRESUMED));
            (name.clone(), InitialHealth::from_iter(health))
        });
        apply_changes(&pools, presumed.collect()).await;
        for (name, addresses) in newcomers {
            let running = &pools[name];
            if running.config.health_check.is_some() {
                first_checks.spawn(check(running.pool.clone(), running.config.clone(), addresses));
            }
        }
        self.key_readers = KeyReaders::start(&generation.policy.router);
        let old_pools = self.publish(generation, pools).await;
        // Freeing thousands of routes must not delay the next change.
        spawn_blocking(move || drop((old, old_pools)));
        Ok(())
    }
}

/// Checks backends that were presumed healthy once, and takes out those that fail.
async fn check(pool: Arc<Pool>, config: Arc<PoolConfig>, addresses: Vec<Address>) {
    for (address, health) in health::check_once(addresses, &config, FIRST_CHECKS_TIMEOUT).await {
        let snapshot = pool.snapshot.load();
        if let Health::Unhealthy { cause, .. } = &health
            && let Some(member) = snapshot.member(address)
            && member.backend.update_health(|_| health.clone())
        {
            tracing::warn!(pool = pool.name, backend = %address, "unhealthy: {cause}");
            pool.wake();
        }
    }
}
