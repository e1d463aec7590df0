//! The figures that decided a rollback.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A pool whose share has been given to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolledBack {
    pub pool: String,
    pub to: String,
    /// The time of the rollback, in RFC 3339.
    pub at: String,
    pub finding: Finding,
}

/// How a pool did beside the baseline, which is the pool of `rollback.to`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub measure: Measure,
    pub unit: Unit,
    pub pool: Figure,
    pub baseline: Figure,
}

/// What was compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    ErrorRatio,
    MedianSeconds,
    P95Seconds,
}

/// What was counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Requests,
    StickyClients,
}

/// One pool's value of the measure, and how many units that value rests on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub value: f64,
    pub count: u64,
}

impl Measure {
    /// The `measure` label of metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::ErrorRatio => "error_ratio",
            Self::MedianSeconds => "median_seconds",
            Self::P95Seconds => "p95_seconds",
        }
    }
}

/// The reason for the rollback, as in `canary failed 12 of 35 requests (34.3%), and stable 7 of 668 (1.0%)`.
impl fmt::Display for RolledBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pool: name, to, finding: Finding { measure, unit, pool, baseline }, .. } = self;
        let unit = match unit {
            Unit::Requests => "requests",
            Unit::StickyClients => "sticky clients",
        };
        let quantile = match measure {
            Measure::MedianSeconds => "median",
            Measure::P95Seconds => "p95",
            Measure::ErrorRatio => {
                let failed = |Figure { value, count }: &Figure| {
                    format!(
                        "{:.0} of {count} {unit} ({:.1}%)",
                        value * *count as f64,
                        value * 100.0
                    )
                };
                return write!(f, "{name} failed {}, and {to} {}", failed(pool), failed(baseline));
            }
        };
        let took =
            |Figure { value, count }: &Figure| format!("{:.1} ms over {count} {unit}", value * 1e3);
        write!(f, "{name} had a {quantile} of {}, and {to} {}", took(pool), took(baseline))
    }
}
