//! Numerical searches over whole microseconds: for the last gap that reaches a confidence, and for the spread of a
//! delay that maximises a function. Violation times and windows are computed with them.

/// After this many steps of interpolation the search bisects, which bounds its cost.
const INTERPOLATED_STEPS: u32 = 16;
/// `argmax` first samples at least this many points, evenly on a logarithmic scale.
const MIN_SAMPLES: i32 = 24;
/// A wide range gets more samples, so that the ratio of two neighbours is at most about this.
const SAMPLE_RATIO: f64 = 1.3;

/// Finds the last point that reaches `confidence`, by the Illinois method. The probability must fall from 1 at `good`
/// to 0 at `bad`. `evaluate` returns a point's probability, and whether that reaches the confidence.
pub(super) fn last_holding(
    [mut good, mut bad]: [i64; 2],
    confidence: f64,
    evaluate: impl Fn(i64) -> (f64, bool),
) -> i64 {
    // How far the probabilities at `good` and at `bad` are from the confidence. The next point is interpolated by them.
    let mut good_error = 1.0 - confidence;
    let mut bad_error = confidence;
    let mut last_held = None;
    let mut steps = 0;
    while bad - good > 1 {
        let fraction = if steps < INTERPOLATED_STEPS && good_error + bad_error > 0.0 {
            good_error / (good_error + bad_error)
        } else {
            0.5
        };
        let point = (good + ((bad - good) as f64 * fraction) as i64).clamp(good + 1, bad - 1);
        let (probability, holds) = evaluate(point);
        // An end that stays twice in a row has its error halved, so that the next point falls nearer to that end.
        let damping = if last_held == Some(holds) { 0.5 } else { 1.0 };
        if holds {
            good = point;
            good_error = (probability - confidence).abs();
            bad_error *= damping;
        } else {
            bad = point;
            good_error *= damping;
            bad_error = (probability - confidence).abs();
        }
        last_held = Some(holds);
        steps += 1;
    }
    good
}

/// The point from `min` to `max` at which `height` is greatest. `hint` is one more point to sample.
///
/// `height` may have several peaks, but must be smooth on a logarithmic scale, as any function of a distribution's
/// spread is.
pub(super) fn argmax([min, max]: [i64; 2], hint: i64, height: impl Fn(i64) -> f64) -> i64 {
    let first = min.max(1) as f64;
    let steps = ((max as f64 / first).log(SAMPLE_RATIO) as i32).max(MIN_SAMPLES);
    let ratio = (max as f64 / first).powf(1.0 / f64::from(steps));
    let inner = (0..steps).map(|step| ((first * ratio.powi(step)) as i64).clamp(min, max));
    let mut points: Vec<_> = inner.chain([min, hint, max]).collect();
    points.sort_unstable();
    points.dedup();
    let samples: Vec<_> = points.into_iter().map(|point| (point, height(point))).collect();
    let peaks = samples.iter().enumerate().filter_map(|(index, &here)| {
        let left = samples[index.saturating_sub(1)];
        let right = *samples.get(index + 1).unwrap_or(&here);
        let is_peak = here.1 >= left.1.max(right.1) && here.1 > left.1.min(right.1);
        is_peak.then(|| golden_section_search([left.0, right.0], here, &height))
    });
    peaks.fold(samples[0], |best, peak| if peak.1 > best.1 { peak } else { best }).0
}

/// The point from `min` to `max` at which `height` is greatest. Between two neighbouring `breakpoints`, `height` must
/// have the form `a x + b + c / x`.
pub(super) fn piecewise_argmax(
    [min, max]: [i64; 2],
    breakpoints: impl Iterator<Item = f64>,
    height: impl Fn(i64) -> f64,
) -> i64 {
    let around = |point: f64| [point.floor(), point.ceil()].map(|whole| (whole as i64).clamp(min, max));
    let mut points: Vec<_> = breakpoints.flat_map(around).chain([min, max]).collect();
    points.sort_unstable();
    points.dedup();
    let ends: Vec<_> = points.into_iter().map(|point| (point, height(point))).collect();
    let peaks = ends.windows(2).filter(|piece| piece[1].0 - piece[0].0 > 1).flat_map(|piece| {
        // `x * height(x)` is a parabola, so three points give `a` and `c`. A peak, if there is one, is at √(c / a).
        let middle = piece[0].0.midpoint(piece[1].0);
        let [(x0, y0), (x1, y1), (x2, y2)] =
            [piece[0], (middle, height(middle)), piece[1]].map(|(x, y)| (x as f64, x as f64 * y));
        let slope = (y1 - y0) / (x1 - x0);
        let a = ((y2 - y1) / (x2 - x1) - slope) / (x2 - x0);
        let c = y0 - slope * x0 + a * x0 * x1;
        (a < 0.0 && c < 0.0).then(|| around((c / a).sqrt())).into_iter().flatten()
    });
    let all = peaks.map(|point| (point, height(point))).chain(ends.iter().copied());
    all.fold(ends[0], |best, other| if other.1 > best.1 { other } else { best }).0
}

/// Narrows in on a peak between `left` and `right`. `best` is a point and its height, which is at least that of both
/// ends. Returns the peak and its height.
fn golden_section_search(
    [mut left, mut right]: [i64; 2],
    mut best: (i64, f64),
    height: impl Fn(i64) -> f64,
) -> (i64, f64) {
    const GOLDEN: f64 = 0.382;
    loop {
        // The signed distance from the best point to the further end.
        let span = if right - best.0 > best.0 - left { right - best.0 } else { left - best.0 };
        if span.abs() < 2 {
            return best;
        }
        let point = best.0 + (span as f64 * GOLDEN).round() as i64;
        let mut other = (point, height(point));
        if other.1 > best.1 {
            std::mem::swap(&mut other, &mut best);
        }
        if other.0 < best.0 {
            left = other.0;
        } else {
            right = other.0;
        }
    }
}
