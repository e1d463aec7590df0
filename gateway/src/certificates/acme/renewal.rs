//! When a certificate is renewed: by its lifetime, or by the CA's renewal information (RFC 9773).
//!
//! Times are in seconds since 1970.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use evenkeel_config::{AcmeConfig, Certificate};
use instant_acme::RenewalInfo;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::ca_client::{CaClient, LastAnswer};
use super::failure::{Failure, Scope, Step};

const MINUTE: i64 = 60;
const HOUR: i64 = 3_600;
const DAY: i64 = 86_400;
/// The longest life that counts as short, as at Let's Encrypt.
const SHORT_LIFE: i64 = 10 * DAY;
/// The time between checks where the CA names none, or cannot be asked (RFC 9773, section 4.3).
const CHECK_INTERVAL: i64 = 6 * HOUR;
pub const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(86_400);

/// What follows from the CA's renewal information for one certificate. It is stored, so that one gateway
/// asks and all go by the same times.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    /// The certificate's identifier.
    pub certificate: String,
    /// `None` if the CA has never given a window.
    pub renew_at: Option<i64>,
    next_check: i64,
    /// The checks in a row that have failed.
    failures: u32,
    /// When the CA first gave a window.
    first_answer: i64,
    /// How many certificates in a row, up to this one, were due as soon as the CA was asked.
    due_at_once: u32,
}

/// What a request for renewal information has come to.
pub struct Answer {
    /// `None` from a CA that has no renewal information.
    pub window: Result<Option<Range<i64>>, Failure>,
    retry_after: Option<Duration>,
}

/// The part of the CA's directory that is needed here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Directory {
    renewal_info: Option<String>,
}

pub fn life_of(certificate: &Certificate) -> Range<i64> {
    certificate.begins..certificate.expires
}

/// When half of a short life is left, or a third of a longer one, as Let's Encrypt advises.
pub fn time_by_life(life: &Range<i64>) -> i64 {
    let length = life.end - life.start;
    life.end - length / if length <= SHORT_LIFE { 2 } else { 3 }
}

/// The time in `window` that the certificate's identifier picks. It spreads the CA's load as a random time
/// would, and stays the same from one check to the next. The last tenth of the life is kept for retries.
fn time_in_window(window: &Range<i64>, life: &Range<i64>, id: &str) -> i64 {
    let length = life.end - life.start;
    let time = if length <= SHORT_LIFE && window.contains(&time_by_life(life)) {
        time_by_life(life)
    } else {
        let width = window.start.abs_diff(window.end).max(1);
        window.start.saturating_add_unsigned(SipHasher13::new().hash(id.as_bytes()) % width)
    };
    time.min(life.end - length / 10)
}

impl Schedule {
    /// A check that is further off than any can be was set by a clock that is wrong.
    pub fn is_check_due(&self, now: i64) -> bool {
        now >= self.next_check || self.next_check > now + DAY + HOUR
    }

    /// Takes the CA's answer about the certificate `id`. So far, the schedule may be its predecessor's.
    pub fn update(&mut self, id: &str, life: &Range<i64>, answer: &Answer, now: i64) {
        if self.certificate != id {
            *self =
                Self { certificate: id.into(), due_at_once: self.due_at_once, ..Self::default() };
        }
        if let Ok(Some(window)) = &answer.window {
            let time = time_in_window(window, life, id);
            if self.renew_at.is_none() {
                self.first_answer = now;
                self.due_at_once = if time <= now { self.due_at_once.saturating_add(1) } else { 0 };
            }
            // A CA that calls every new certificate due would otherwise get orders without end.
            let earliest = self.first_answer.saturating_add(DAY).min(time_by_life(life));
            self.renew_at = Some(if self.due_at_once > 1 { time.max(earliest) } else { time });
        }
        let is_outage = answer.window.as_ref().is_err_and(|own| own.scope == Scope::AllNames);
        let interval = match answer.retry_after {
            Some(wait) => {
                wait.clamp(MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL).as_secs().cast_signed()
            }
            None if is_outage => (MINUTE << self.failures.min(16)).min(CHECK_INTERVAL),
            None => CHECK_INTERVAL,
        };
        self.next_check = now + interval;
        self.failures = if is_outage { self.failures.saturating_add(1) } else { 0 };
    }
}

impl Answer {
    /// Asks the CA about the certificate `id`, which is for `name`. That needs no account.
    pub async fn fetch(settings: &AcmeConfig, name: &str, id: &str) -> Self {
        let last = Arc::<Mutex<LastAnswer>>::default();
        let fetch = async {
            let client = CaClient::new(settings, last.clone())?;
            let (directory, _) = client.get::<Directory>(&settings.directory()).await?;
            let Some(url) = directory.renewal_info else { return Ok((None, None)) };
            let url = format!("{}/{id}", url.trim_end_matches('/'));
            let (info, retry_after) = client.get::<RenewalInfo>(&url).await?;
            let suggested = info.suggested_window;
            ensure!(suggested.start < suggested.end, "the CA's window ends before it begins");
            Ok((
                Some(suggested.start.unix_timestamp()..suggested.end.unix_timestamp()),
                retry_after,
            ))
        };
        match fetch.await {
            Ok((window, retry_after)) => Self { window: Ok(window), retry_after },
            Err(error) => {
                let failure = Failure::new(&error, name, Step::ForTheName, *last.lock());
                Self { retry_after: failure.retry_after, window: Err(failure) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Range<i64> = 0..90 * DAY;
    const SHORT: Range<i64> = 0..160 * HOUR;

    fn window(window: Range<i64>, retry_after: Option<u64>) -> Answer {
        let retry_after = retry_after.map(Duration::from_secs);
        Answer { window: Ok(Some(window)), retry_after }
    }

    #[test]
    fn a_short_life_is_renewed_at_half_unless_the_window_rules_that_out() {
        assert_eq!((time_by_life(&SHORT), time_by_life(&LONG)), (80 * HOUR, 60 * DAY));
        assert_eq!(time_in_window(&SHORT, &SHORT, "a"), 80 * HOUR);
        assert!((HOUR..2 * HOUR).contains(&time_in_window(&(HOUR..2 * HOUR), &SHORT, "a")));
    }

    #[test]
    fn certificates_spread_over_the_window_but_keep_a_tenth_of_their_life() {
        let mut per_day = [0; 4];
        for id in 0..1_000 {
            let time = time_in_window(&(70 * DAY..74 * DAY), &LONG, &id.to_string());
            per_day[(time / DAY - 70) as usize] += 1;
        }
        assert!(per_day.iter().all(|count| (200..300).contains(count)), "{per_day:?}");
        assert_eq!(time_in_window(&(100 * DAY..101 * DAY), &LONG, "a"), 81 * DAY);
    }

    #[test]
    fn checks_follow_retry_after_within_bounds_and_an_outage_keeps_the_window() {
        let mut schedule = Schedule::default();
        for (asked, interval) in
            [(Some(900), 900), (Some(0), MINUTE), (Some(u64::MAX), DAY), (None, 6 * HOUR)]
        {
            schedule.update("a", &LONG, &window(DAY..DAY + 1, asked), 0);
            assert!(!schedule.is_check_due(interval - 1) && schedule.is_check_due(interval));
        }
        let outage = Answer {
            window: Err(Failure::of_storage(&anyhow::anyhow!("down"))),
            retry_after: None,
        };
        let intervals = Vec::from_iter((0..80).map(|_| {
            schedule.update("a", &LONG, &outage, 0);
            schedule.next_check
        }));
        assert_eq!((&intervals[..3], intervals[79]), (&[60, 120, 240][..], 6 * HOUR));
        assert_eq!(schedule.renew_at, Some(DAY));
        assert!(schedule.is_check_due(-2 * DAY), "the clock that set the check was ahead");
    }

    #[test]
    fn a_ca_that_calls_every_certificate_due_gets_one_order_at_once_and_then_one_a_day() {
        let mut schedule = Schedule::default();
        let mut renew_at = |id, start| {
            schedule.update(id, &LONG, &window(start..start + 1, None), HOUR);
            schedule.renew_at.unwrap()
        };
        assert_eq!([renew_at("a", 0), renew_at("b", 0)], [0, HOUR + DAY]);
        assert_eq!([renew_at("c", 60 * DAY), renew_at("c", 0)], [60 * DAY, 0]);
    }
}
