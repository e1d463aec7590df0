//! Why an order failed, and whether other names would fail too.

use std::time::{Duration, Instant};

use http::StatusCode;
use instant_acme::Problem;

use super::ca_client::LastAnswer;

const MAX_ERROR_CHARS: usize = 500;
/// The problems (RFC 8555, section 6.7) with which a CA refuses a new order because of its name.
const OF_THE_NAME: [&str; 5] =
    ["rejectedIdentifier", "unsupportedIdentifier", "caa", "dns", "malformed"];

pub struct Failure {
    pub error: String,
    pub scope: Scope,
    pub retry_after: Option<Duration>,
}

/// Which orders must wait after a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// The CA, the account or the storage is at fault.
    AllNames,
    OneName,
}

/// What an order was doing when it failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// Work that is the same for every name: the storage, the directory and the account.
    Common,
    NewOrder,
    /// Validation, and the issue of the certificate.
    ForTheName,
}

impl Failure {
    pub fn of_storage(error: &anyhow::Error) -> Self {
        Self::new(error, "", Step::Common, LastAnswer::default())
    }

    pub fn new(error: &anyhow::Error, name: &str, step: Step, last: LastAnswer) -> Self {
        let is_about_name = problem_of(error).is_some_and(|problem| is_about(problem, name));
        let is_limit =
            last.status == Some(StatusCode::TOO_MANY_REQUESTS) || is_problem(error, "rateLimited");
        let is_outage = last.status.is_none_or(|status| status.is_server_error())
            || is_problem(error, "badNonce");
        let is_own_fault = match step {
            Step::Common => false,
            _ if is_limit => is_about_name,
            _ if is_outage => false,
            Step::NewOrder => {
                is_about_name || OF_THE_NAME.iter().any(|kind| is_problem(error, kind))
            }
            Step::ForTheName => true,
        };
        // While an order is polled, the library gives up at once on a wait that is too long for it.
        let poll_after = match error.downcast_ref() {
            Some(instant_acme::Error::Timeout(Some(until))) => {
                until.checked_duration_since(Instant::now())
            }
            _ => None,
        };
        let text = format!("{error:#}").replace(char::is_control, " ");
        Self {
            error: text.chars().take(MAX_ERROR_CHARS).collect(),
            scope: if is_own_fault { Scope::OneName } else { Scope::AllNames },
            retry_after: last.retry_after.or(poll_after),
        }
    }
}

fn problem_of(error: &anyhow::Error) -> Option<&Problem> {
    match error.downcast_ref()? {
        instant_acme::Error::Api(problem) => Some(problem),
        _ => None,
    }
}

/// Whether the CA answered with the problem `urn:ietf:params:acme:error:KIND`.
pub fn is_problem(error: &anyhow::Error, kind: &str) -> bool {
    let urn = problem_of(error).and_then(|problem| problem.r#type.as_deref());
    urn.and_then(|urn| urn.strip_prefix("urn:ietf:params:acme:error:")) == Some(kind)
}

/// ACME has one type of problem for every rate limit, so only the words tell a name's limit from the
/// account's. Let's Encrypt quotes the name, or for duplicate certificates speaks of an "exact set".
fn is_about(problem: &Problem, name: &str) -> bool {
    let detail = problem.detail.as_deref().unwrap_or_default();
    let mut words = detail.split(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c));
    problem.subproblems.iter().any(|part| part.identifier.is_some())
        || detail.contains("exact set of")
        || words.any(|word| word.trim_end_matches('.').eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_name_lets_other_names_go_on() {
        use Scope::{AllNames, OneName};
        for (step, status, kind, detail, scope) in [
            (Step::NewOrder, 429, "rateLimited", "too many new orders", AllNames),
            (Step::NewOrder, 429, "rateLimited", "too many for \"myshop.test\"", AllNames),
            (Step::NewOrder, 429, "rateLimited", "too many failures for \"shop.test\"", OneName),
            (Step::NewOrder, 429, "rateLimited", "5 for this exact set of identifiers", OneName),
            (Step::NewOrder, 403, "unauthorized", "the account is deactivated", AllNames),
            (Step::NewOrder, 400, "rejectedIdentifier", "forbidden by policy", OneName),
            (Step::NewOrder, 503, "serverInternal", "cannot order shop.test", AllNames),
            (Step::ForTheName, 429, "rateLimited", "too many requests", AllNames),
            (Step::ForTheName, 400, "badNonce", "stale", AllNames),
            (Step::ForTheName, 200, "connection", "refused", OneName),
            (Step::Common, 400, "invalidContact", "ops@shop.test", AllNames),
        ] {
            let problem = serde_json::json!({"type": format!("urn:ietf:params:acme:error:{kind}"), "detail": detail});
            let error = instant_acme::Error::Api(serde_json::from_value(problem).unwrap());
            let last = LastAnswer { status: StatusCode::from_u16(status).ok(), retry_after: None };
            let failure =
                Failure::new(&anyhow::Error::new(error).context("step"), "shop.test", step, last);
            assert_eq!(failure.scope, scope, "{detail}");
        }
    }
}
