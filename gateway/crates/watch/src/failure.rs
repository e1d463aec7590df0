//! How a call to the API server fails, and how long to pause after that.

use std::fmt;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::timeout;

/// How long the API server may take to answer.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

/// The API server's answer of 404, with its message.
#[derive(Debug)]
struct NotFound(String);

impl fmt::Display for NotFound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotFound {}

/// Whether an error of [`Watch::next`](crate::Watch::next) means that the API server does not know the
/// kind, as when its CRD is not installed.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.is::<NotFound>()
}

/// The pause before the API server is tried again: 0.25 s, doubling to 4 s. It is up to a fifth shorter at
/// random, so that gateways which failed together drift apart.
pub(crate) fn backoff(failures_in_a_row: u32) -> Duration {
    let longest = Duration::from_millis(125) * (1 << failures_in_a_row.min(5));
    longest.mul_f64(rand::random_range(0.8..=1.0))
}

/// Gives a call the time limit, and reduces its error to the root cause.
pub(crate) async fn answered<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let silence = |_| anyhow!("the API server did not answer within {TIMEOUT:?}");
    timeout(TIMEOUT, call).await.map_err(silence)?.map_err(root_cause)
}

pub(crate) fn root_cause(error: kube::Error) -> anyhow::Error {
    let is_not_found = matches!(&error, kube::Error::Api(status) if status.code == 404);
    let message = anyhow::Error::new(error).root_cause().to_string();
    if is_not_found { NotFound(message).into() } else { anyhow!(message) }
}
