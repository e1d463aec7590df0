//! A machine's CPU use, from two readings of its node_exporter.

use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue};

use crate::upstream::fetch::Fetch;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 8 << 20;
/// The kernel counts in hundredths of a second, so a shorter time would give mostly rounding.
const MIN_SECONDS: f64 = 0.1;

/// Seconds since boot, summed over all cores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    idle: f64,
    all: f64,
}

pub async fn fetch(url: &str) -> anyhow::Result<Vec<u8>> {
    let mut url: reqwest::Url = url.parse()?;
    // All its collectors together cost the machine many times as much.
    if url.query().is_none() {
        url.set_query(Some("collect[]=cpu"));
    }
    // A kept connection would take a descriptor for each machine.
    let headers = HeaderMap::from_iter([(CONNECTION, HeaderValue::from_static("close"))]);
    Ok(Fetch { url, headers, token_file: None, timeout: TIMEOUT, max_bytes: MAX_BYTES }
        .run()
        .await?
        .1)
}

impl Reading {
    /// `None` unless `body` has `node_cpu_seconds_total`, with sound figures.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let (text, mut sum) = (String::from_utf8_lossy(body), Self::default());
        for sample in text.lines().filter_map(|line| line.strip_prefix("node_cpu_seconds_total{")) {
            let (labels, rest) = sample.rsplit_once('}')?;
            let seconds = rest
                .split_whitespace()
                .next()?
                .parse()
                .ok()
                .filter(|s: &f64| s.is_finite() && *s >= 0.0)?;
            sum.all += seconds;
            if labels.split(',').any(|label| matches!(label, r#"mode="idle""# | r#"mode="iowait""#))
            {
                sum.idle += seconds;
            }
        }
        (sum.all > 0.0).then_some(sum)
    }

    /// Whether to keep `earlier` and compare with it next time.
    pub fn is_too_soon_after(self, earlier: Self) -> bool {
        (0.0..MIN_SECONDS).contains(&(self.all - earlier.all))
    }

    /// `None` if the machine has restarted since.
    pub fn cpu_since(self, earlier: Self) -> Option<f64> {
        let (idle, all) = (self.idle - earlier.idle, self.all - earlier.all);
        (all > 0.0).then(|| (1.0 - idle / all).clamp(0.0, 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading([idle, iowait, user]: [&str; 3]) -> Option<Reading> {
        let line = |mode, value| {
            format!("node_cpu_seconds_total{{cpu=\"0\",mode=\"{mode}\"}} {value}\r\n")
        };
        let guest = "# HELP\nnode_cpu_guest_seconds_total{cpu=\"0\",mode=\"user\"} 99\n".to_owned();
        Reading::parse(
            (guest + &line("idle", idle) + &line("iowait", iowait) + &line("user", user))
                .as_bytes(),
        )
    }

    #[test]
    fn waiting_for_a_disk_is_not_use_and_a_restart_gives_no_figure() {
        let (earlier, later) =
            (reading(["1e3", "10", "50"]).unwrap(), reading(["1002", "11 17", "51"]).unwrap());
        assert_eq!((later.cpu_since(earlier), earlier.cpu_since(later)), (Some(0.25), None));
        assert_eq!(
            [reading(["NaN", "1", "1"]), reading(["", "1", "1"]), Reading::parse(b"<html>")],
            [None; 3]
        );
    }
}
