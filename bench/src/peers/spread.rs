use std::fmt;

use crate::timing::median;

/// The cell of a measurement that failed.
pub const FAILED: &str = "**failed**";

/// Shown as `median (least–most)`, with the formatter's precision.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().collect();
        let least = values.iter().copied().reduce(f64::min)?;
        let most = values.iter().copied().reduce(f64::max)?;
        Some(Self { median: median(values), least, most })
    }
}

/// A table's cell; empty if nothing was measured.
pub fn cell(spread: Option<Spread>, digits: usize) -> String {
    spread.map(|spread| format!("{spread:.digits$}")).unwrap_or_default()
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { median, least, most }, digits) = (self, f.precision().unwrap_or(0));
        let [median, least, most] = [median, least, most].map(|value| format!("{value:.digits$}"));
        if least == most { f.write_str(&median) } else { write!(f, "{median} ({least}–{most})") }
    }
}
