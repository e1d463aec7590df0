//! The election, by a Lease, of the one replica that writes status. Serving never depends on it.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// How long a Lease must stand unchanged before another replica takes it.
const LEASE_SECONDS: i32 = 15;
/// How often the leader renews the Lease, and the others look at it.
const INTERVAL: Duration = Duration::from_secs(2);
/// A leader that could not renew for this long stops writing, well before another takes over.
const RENEW_DEADLINE: Duration = Duration::from_secs(8);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// One replica's part in the election.
pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease's version, and when this replica first saw it. Expiry goes by this time, so the
    /// replicas' clocks need not agree.
    seen: Option<(Option<String>, Instant)>,
}

impl Election {
    /// The Lease is in the client's own namespace.
    pub fn new(client: Client, gateway_name: &str) -> Self {
        let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "evenkeel".into());
        Self {
            api: Api::default_namespaced(client),
            name: format!("evenkeel-{gateway_name}"),
            identity: format!("{pod}_{:08x}", rand::random::<u32>()),
            seen: None,
        }
    }

    /// Keeps `leads` true while this replica holds the Lease. It never returns.
    pub async fn campaign(&mut self, leads: &watch::Sender<bool>) {
        let (mut renewed, mut has_failed) = (None, false);
        loop {
            let began = Instant::now();
            let attempt = timeout(CALL_TIMEOUT, self.take_or_renew()).await;
            match attempt.context("the API server did not answer").flatten() {
                Ok(is_held) => (renewed, has_failed) = (is_held.then_some(began), false),
                Err(error) if !std::mem::replace(&mut has_failed, true) => {
                    let (name, cause) = (&self.name, error.root_cause());
                    tracing::warn!("cannot use the Lease {name}, so status may lag: {cause}");
                }
                Err(_) => {}
            }
            let is_leader = renewed.is_some_and(|at| at.elapsed() < RENEW_DEADLINE);
            if leads.send_if_modified(|was| std::mem::replace(was, is_leader) != is_leader) {
                let now = if is_leader { "now writes" } else { "no longer writes" };
                tracing::info!(identity = self.identity, "this replica {now} status");
            }
            sleep(INTERVAL).await;
        }
    }

    /// Returns whether this replica holds the Lease.
    async fn take_or_renew(&mut self) -> anyhow::Result<bool> {
        let now = Some(MicroTime(Timestamp::now()));
        let parameters = PostParams::default();
        let mut claim = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        };
        let Some(mut lease) = self.api.get_opt(&self.name).await? else {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            return has_won(
                self.api.create(&parameters, &Lease { metadata, spec: Some(claim) }).await,
            );
        };
        let version = &lease.metadata.resource_version;
        self.seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self.seen.get_or_insert_with(|| (version.clone(), Instant::now()));
        let held = lease.spec.take().unwrap_or_default();
        if held.holder_identity == claim.holder_identity {
            claim.acquire_time = held.acquire_time;
        } else if held.holder_identity.is_some_and(|holder| !holder.is_empty())
            && since.elapsed().as_secs_f64() < f64::from(LEASE_SECONDS)
        {
            return Ok(false);
        }
        lease.spec = Some(claim);
        has_won(self.api.replace(&self.name, &parameters, &lease).await)
    }

    /// Frees the Lease if this replica holds it, so that another need not wait for it to expire.
    pub async fn resign(&self) {
        let freeing = async {
            let mut lease = self.api.get(&self.name).await?;
            let holder = lease.spec.as_mut().map(|spec| spec.holder_identity.take());
            if holder.flatten().as_ref() == Some(&self.identity) {
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::Ok(())
        };
        // If this fails, the Lease expires.
        let _: Result<kube::Result<()>, _> = timeout(CALL_TIMEOUT, freeing).await;
    }
}

/// A conflict means that another replica wrote first.
fn has_won(written: kube::Result<Lease>) -> anyhow::Result<bool> {
    match written {
        Ok(_) => Ok(true),
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
        Err(error) => Err(error.into()),
    }
}
