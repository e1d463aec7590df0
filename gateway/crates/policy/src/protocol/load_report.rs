//! The CPU reports that backends send: ORCA in every form that Envoy or Google Cloud reads, or a
//! plain percentage.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use evenkeel_pool::{Backend, Pool};
use http::HeaderName;
use prost::Message;
use serde_json::Value;

use crate::protocol::message::Fields;

pub const ORCA: &str = "endpoint-load-metrics";
const ORCA_BINARY: &str = "endpoint-load-metrics-bin";
const ORCA_JSON: &str = "endpoint-load-metrics-json";
/// A backend may burst over its quota, but not this far.
const MAX_UTILIZATION: f64 = 1_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoadReport {
    /// A fraction; 0 if the report gives none.
    Cpu(f64),
    Malformed,
}

/// The fields of `xds.data.orca.v3.OrcaLoadReport` that matter here.
#[derive(Message)]
struct Orca {
    #[prost(double, tag = "1")]
    cpu_utilization: f64,
    #[prost(double, tag = "9")]
    application_utilization: f64,
}

/// The fields that may hold a report, in order of precedence. `plain` is the pool's `ralb.header`.
pub fn field_names(plain: Option<&HeaderName>) -> impl Iterator<Item = &str> {
    [ORCA_BINARY, ORCA, ORCA_JSON].into_iter().chain(plain.map(HeaderName::as_str))
}

impl LoadReport {
    /// The report in a message's headers or trailers, if there is one.
    pub fn in_fields(fields: &(impl Fields + ?Sized), plain: Option<&HeaderName>) -> Option<Self> {
        let reports =
            field_names(plain).filter_map(|name| Some(Self::in_field(name, fields.value(name)?)));
        // A report without CPU gives way to the next.
        reports.reduce(|first, next| if first == Self::Cpu(0.0) { next } else { first })
    }

    fn in_field(name: &str, value: &[u8]) -> Self {
        let cpu = std::str::from_utf8(value).ok().and_then(|text| match name {
            ORCA_BINARY => binary(text)?.cpu(),
            ORCA_JSON => json(text.strip_prefix("JSON ").unwrap_or(text))?.cpu(),
            ORCA => prefixed(text)?.cpu(),
            _ => percentage(text),
        });
        cpu.map_or(Self::Malformed, Self::Cpu)
    }

    /// A body that is a percentage, or what would stand in the ORCA header, or ORCA's JSON.
    pub fn in_body(body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body);
        let text = text.trim();
        let cpu = percentage(text).or_else(|| {
            prefixed(text).map_or_else(|| json(text)?.cpu().filter(|&cpu| cpu > 0.0), Orca::cpu)
        });
        cpu.map_or(Self::Malformed, Self::Cpu)
    }

    pub fn record(self, pool: &Pool, backend: &Backend) {
        match self {
            Self::Cpu(cpu) => backend.report_cpu(cpu, Duration::ZERO),
            Self::Malformed => {
                if pool.traffic.malformed_reports.fetch_add(1, Relaxed) == 0 {
                    let message = "ignoring a malformed load report; further ones are only counted";
                    tracing::warn!(pool = pool.name, backend = %backend.address, "{message}");
                }
            }
        }
    }
}

impl Orca {
    /// In ORCA 0 and absent are the same. An application's own figure stands in for a missing CPU.
    fn cpu(self) -> Option<f64> {
        let figures = [self.cpu_utilization, self.application_utilization];
        let are_sound = figures.iter().all(|figure| (0.0..=MAX_UTILIZATION).contains(figure));
        are_sound.then(|| figures.into_iter().find(|&figure| figure > 0.0).unwrap_or(0.0))
    }
}

fn percentage(text: &str) -> Option<f64> {
    let percent: f64 = text.trim().trim_end_matches('%').trim_end().parse().ok()?;
    (0.0..=100.0).contains(&percent).then_some(percent / 100.0)
}

fn prefixed(text: &str) -> Option<Orca> {
    match text.split_once(' ')? {
        (form, rest) if form.eq_ignore_ascii_case("TEXT") => pairs(rest),
        (form, rest) if form.eq_ignore_ascii_case("JSON") => json(rest),
        (form, rest) if form.eq_ignore_ascii_case("BIN") => binary(rest),
        _ => None,
    }
}

/// Unknown keys are skipped, so that a newer backend still works.
fn pairs(text: &str) -> Option<Orca> {
    let (mut cpu, mut application) = (None, None);
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (key, value) = pair.rsplit_once(['=', ':'])?;
        let value: f64 = value.trim().parse().ok()?;
        let repeated = match key.trim() {
            "cpu_utilization" => cpu.replace(value),
            "application_utilization" => application.replace(value),
            _ => None,
        };
        if repeated.is_some() {
            return None;
        }
    }
    Some(Orca {
        cpu_utilization: cpu.unwrap_or(0.0),
        application_utilization: application.unwrap_or(0.0),
    })
}

/// Protobuf's JSON, which allows either spelling of a name, and quoted numbers.
fn json(text: &str) -> Option<Orca> {
    let report: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
    let figure = |names: [&str; 2]| match names.iter().find_map(|&name| report.get(name)) {
        None | Some(Value::Null) => Some(0.0),
        Some(Value::String(quoted)) => quoted.parse().ok(),
        Some(other) => other.as_f64(),
    };
    Some(Orca {
        cpu_utilization: figure(["cpu_utilization", "cpuUtilization"])?,
        application_utilization: figure(["application_utilization", "applicationUtilization"])?,
    })
}

/// grpc-go leaves base64's padding out.
fn binary(text: &str) -> Option<Orca> {
    Orca::decode(&*STANDARD_NO_PAD.decode(text.trim().trim_end_matches('=')).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::LoadReport::{Cpu, Malformed};
    use super::*;

    fn read(suffix: &str, value: &str) -> Option<LoadReport> {
        let plain = HeaderName::from_static("endpoint-load-metrics-plain");
        let field = (format!("{ORCA}{suffix}").parse().unwrap(), value.parse().unwrap());
        LoadReport::in_fields(&http::HeaderMap::from_iter([field]), Some(&plain))
    }

    #[test]
    fn every_form_gives_the_same_cpu() {
        for (suffix, value) in [
            ("", "TEXT cpu_utilization=0.42, rps_fractional=180, eps=1.5, named_metrics.queue=7"),
            ("", "TEXT novelty:1,application_utilization:0.9,cpu_utilization:4.2e-1,"),
            ("", "text application_utilization = 0.42"),
            ("", r#"JSON {"cpu_utilization":0.42,"named_metrics":{"queue":7}}"#),
            ("", "BIN CeF6FK5H4do/MQAAAAAAgGZAOQAAAAAAAPg/"),
            ("-bin", "CeF6FK5H4do/QhAKBXF1ZXVlEQAAAAAAABxA"),
            ("-bin", "CeF6FK5H4do/GAE="),
            ("-bin", "CeF6FK5H4do/GAE"),
            ("-json", r#"JSON {"cpuUtilization":"0.42"}"#),
            ("-json", r#"{"cpu_utilization":0.42}"#),
            ("-plain", "42"),
            ("-plain", "42.0 %"),
        ] {
            assert_eq!(read(suffix, value), Some(Cpu(0.42)), "{value}");
        }
        for body in ["42\r\n", "TEXT cpu_utilization=0.42\n", r#"{"cpu_utilization": 0.42}"#] {
            assert_eq!(LoadReport::in_body(body.as_bytes()), Cpu(0.42));
        }
        assert_eq!(read("", "TEXT cpu_utilization=1.3"), Some(Cpu(1.3)));
        assert_eq!(read("", "TEXT eps=1"), Some(Cpu(0.0)));
        assert_eq!(LoadReport::in_body(br#"{"cpu": 42}"#), Malformed);
        assert_eq!(read("-other", "42"), None);
    }

    #[test]
    fn one_fault_spoils_the_report() {
        for (suffix, value) in [
            ("", "cpu_utilization=0.4"),
            ("", "TEXT cpu_utilization=NaN"),
            ("", "TEXT cpu_utilization=inf"),
            ("", "TEXT cpu_utilization=-0.1"),
            ("", "TEXT cpu_utilization=0,4"),
            ("", "TEXT cpu_utilization=0.4, cpu_utilization=0.5"),
            ("", "JSON [0.4]"),
            ("", r#"JSON {"cpu_utilization":true}"#),
            ("-bin", "CeF6FK5H"),
            ("-bin", "not base64"),
            ("-plain", "101"),
            ("-plain", ""),
        ] {
            assert_eq!(read(suffix, value), Some(Malformed), "{value}");
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(256))]

        #[test]
        fn any_bits_give_a_plausible_cpu_or_none(bits: u64, tail: Vec<u8>) {
            let message = [&[0x09][..], &bits.to_le_bytes(), &tail[..tail.len().min(2)]].concat();
            let text = format!("TEXT cpu_utilization={:e}", f64::from_bits(bits));
            for report in [read("-bin", &STANDARD_NO_PAD.encode(message)), read("", &text)] {
                prop_assert!(matches!(report, Some(Malformed | Cpu(0.0..=MAX_UTILIZATION))));
            }
        }
    }
}
