//! A batch of questions as one call of `charge.lua`, which describes its arguments and its reply.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use evenkeel_policy::{StoreAnswer, StoreCharge};
use redis::{Script, ScriptInvocation};
use tokio::sync::oneshot;

use super::connection::Connection;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("charge.lua")));
const KEY_PREFIX: &str = "evenkeel:limit:";

pub enum Question {
    /// The charges of one request, and where their answers go.
    Charge(Vec<StoreCharge>, oneshot::Sender<Vec<StoreAnswer>>),
    Refund(StoreCharge),
    /// A charge to a count that no limit uses. It writes, so it fails on a replica or a full store as a request's would.
    Probe,
}

impl Question {
    pub fn keys(&self) -> usize {
        match self {
            Self::Charge(charges, _) => charges.len(),
            Self::Refund(_) | Self::Probe => 1,
        }
    }

    fn add_to(&self, call: &mut ScriptInvocation<'_>) {
        call.arg(self.keys());
        let mut add = |charge: &StoreCharge, wanted: i64| {
            call.key(format!("{KEY_PREFIX}{}", charge.key));
            call.arg(charge.interval.as_nanos() as u64).arg(charge.burst).arg(wanted);
        };
        match self {
            Self::Charge(charges, _) => charges.iter().for_each(|own| add(own, own.wanted.into())),
            Self::Refund(charge) => add(charge, -i64::from(charge.wanted)),
            Self::Probe => _ = call.key(format!("{KEY_PREFIX}probe")).arg(1).arg(u32::MAX).arg(1),
        }
    }
}

/// Asks the questions, and sends each its answers. The script is loaded if the store does not have it.
pub async fn ask(connection: &mut Connection, batch: Vec<Question>) -> anyhow::Result<()> {
    let mut call = SCRIPT.prepare_invoke();
    batch.iter().for_each(|question| question.add_to(&mut call));
    let reply = call.invoke_async(&mut connection.commands).await;
    let reply: Vec<(u32, u64)> = reply.map_err(|error| anyhow!(error.to_string()))?;
    let expected: usize = batch.iter().map(Question::keys).sum();
    ensure!(reply.len() == expected, "it gave {} answers for {expected} keys", reply.len());
    let mut answers = (reply.into_iter())
        .map(|(granted, debt)| StoreAnswer { granted, debt: Duration::from_nanos(debt) });
    for question in batch {
        let own = answers.by_ref().take(question.keys()).collect();
        if let Question::Charge(_, reply) = question {
            // The request may have stopped waiting.
            let _ = reply.send(own);
        }
    }
    Ok(())
}
