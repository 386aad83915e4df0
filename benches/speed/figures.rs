//! Sums up and spells what was measured.

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// A whole number, as in 1,234,567.
pub(crate) fn grouped(value: f64) -> String {
    indicatif::HumanCount(value.round() as u64).to_string()
}

/// To three significant digits, as in 0.123, 12.3 and 1,230,000.
pub(crate) fn rounded(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    // What rounds up to a power of ten has that power's digits.
    let decimals = 2 - (value.abs() / 0.9995).log10().floor() as i32;
    if decimals > 0 {
        return format!("{value:.*}", decimals as usize);
    }
    let unit = 10f64.powi(-decimals);
    grouped((value / unit).round() * unit)
}

pub(crate) fn at_least(target: f64, value: f64) -> String {
    format!("≥ {}: {}", spelled(target), verdict(value >= target))
}

pub(crate) fn at_most(target: f64, value: f64) -> String {
    format!("≤ {}: {}", spelled(target), verdict(value <= target))
}

pub(crate) fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

/// With no more digits than it has.
pub(crate) fn spelled(value: f64) -> String {
    if value.fract() == 0.0 { grouped(value) } else { value.to_string() }
}

/// The median of the rounds' own ratios, since a machine's speed drifts from one round to the next.
pub(crate) fn ratio(above: &[f64], below: &[f64]) -> f64 {
    median(ratios(above, below))
}

pub(crate) fn ratios(above: &[f64], below: &[f64]) -> Vec<f64> {
    above.iter().zip(below).map(|(above, below)| above / below).collect()
}

/// The least and the greatest.
pub(crate) fn spread(values: &[f64]) -> String {
    let [least, greatest] = [f64::min, f64::max].map(|pick| values.iter().copied().fold(f64::NAN, pick));
    format!("{} to {}", rounded(least), rounded(greatest))
}
