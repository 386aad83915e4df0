//! Summarizes measurements, and formats them for the cells of tables.

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Formats a whole number, as in 1,234,567.
pub(crate) fn with_commas(value: f64) -> String {
    indicatif::HumanCount(value.round() as u64).to_string()
}

/// Formats a number to three significant digits, as in 0.123, 12.3 and 1,230,000.
pub(crate) fn three_digits(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    // Dividing by 0.9995 gives a value that rounds up to a power of ten the same decimals as that power.
    let decimals = 2 - (value.abs() / 0.9995).log10().floor() as i32;
    if decimals > 0 {
        return format!("{value:.*}", decimals as usize);
    }
    let unit = 10f64.powi(-decimals);
    with_commas((value / unit).round() * unit)
}

/// A cell that says whether `value` meets a lower bound.
pub(crate) fn at_least(target: f64, value: f64) -> String {
    format!("≥ {}: {}", format_exact(target), met_or_missed(value >= target))
}

/// A cell that says whether `value` meets an upper bound.
pub(crate) fn at_most(target: f64, value: f64) -> String {
    format!("≤ {}: {}", format_exact(target), met_or_missed(value <= target))
}

pub(crate) fn met_or_missed(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

/// Formats a number without rounding it or padding it with zeros.
pub(crate) fn format_exact(value: f64) -> String {
    if value.fract() == 0.0 { with_commas(value) } else { value.to_string() }
}

/// The median of the ratios within each round. A ratio of medians would suffer as the machine's speed drifts.
pub(crate) fn ratio(numerators: &[f64], denominators: &[f64]) -> f64 {
    median(ratios(numerators, denominators))
}

pub(crate) fn ratios(numerators: &[f64], denominators: &[f64]) -> Vec<f64> {
    numerators.iter().zip(denominators).map(|(numerator, denominator)| numerator / denominator).collect()
}

/// Formats the minimum and the maximum, as in `1.20 to 3.45`.
pub(crate) fn format_range(values: &[f64]) -> String {
    let [min, max] = [f64::min, f64::max].map(|pick| values.iter().copied().fold(f64::NAN, pick));
    format!("{} to {}", three_digits(min), three_digits(max))
}
