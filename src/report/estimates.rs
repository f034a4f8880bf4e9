//! An estimate and its interval as cells.

use serde_json::Value;

use crate::stats::bootstrap::Estimate;

/// The names of the columns that [`estimate_cells`] fills.
pub fn estimate_columns(name: &str) -> [String; 3] {
    ["", "_low", "_high"].map(|end| format!("{name}{end}"))
}

/// An estimate as three cells: the value and its interval's ends.
pub fn estimate_cells(estimate: Estimate) -> [Value; 3] {
    let (low, high) = estimate.interval.unzip();
    [estimate.value.into(), low.into(), high.into()]
}

/// An estimate for people; `signed` is for differences.
pub fn estimate_text(estimate: Estimate, signed: bool) -> Value {
    let number =
        |x: f64, places: usize| if signed { format!("{x:+.places$}") } else { format!("{x:.places$}") };
    let places = if signed { 3 } else { 2 };
    match estimate {
        Estimate { value: None, .. } => "-".into(),
        Estimate { value: Some(value), interval: None } => number(value, 3).into(),
        Estimate { value: Some(value), interval: Some((low, high)) } => {
            format!("{} [{}, {}]", number(value, 3), number(low, places), number(high, places)).into()
        }
    }
}
