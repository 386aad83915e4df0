//! Searches over whole microseconds.

/// After this many steps of interpolation, halving bounds the rest.
const INTERPOLATED_STEPS: u32 = 16;
/// The search for a peak sets out from at least this many points, each at most this many times the one before.
const GRID_STEPS: i32 = 24;
const GRID_RATIO: f64 = 1.3;

/// The last point that holds, where `good` has the chance 1 and `bad` the chance 0, and the chance falls in between.
/// `judge` gives a point's chance and whether it holds. This is the Illinois method.
pub(super) fn last_holding([mut good, mut bad]: [i64; 2], confidence: f64, judge: impl Fn(i64) -> (f64, bool)) -> i64 {
    let (mut above, mut under, mut last_held, mut steps) = (1.0 - confidence, confidence, None, 0);
    while bad - good > 1 {
        let share = if steps < INTERPOLATED_STEPS && above + under > 0.0 { above / (above + under) } else { 0.5 };
        let point = (good + ((bad - good) as f64 * share) as i64).clamp(good + 1, bad - 1);
        let (chance, holds) = judge(point);
        let damping = if last_held == Some(holds) { 0.5 } else { 1.0 };
        match holds {
            true => (good, above, under) = (point, (chance - confidence).abs(), under * damping),
            false => (bad, above, under) = (point, above * damping, (chance - confidence).abs()),
        }
        (last_held, steps) = (Some(holds), steps + 1);
    }
    good
}

/// Where `height` is greatest. It may have several peaks, but must be smooth on a logarithmic
/// scale, as anything is that depends on the spread of a distribution. `hint` is tried too.
pub(super) fn highest([least, most]: [i64; 2], hint: i64, height: impl Fn(i64) -> f64) -> i64 {
    let first = least.max(1) as f64;
    let steps = ((most as f64 / first).log(GRID_RATIO) as i32).max(GRID_STEPS);
    let ratio = (most as f64 / first).powf(1.0 / f64::from(steps));
    let inner = (0..steps).map(|step| ((first * ratio.powi(step)) as i64).clamp(least, most));
    let mut points: Vec<_> = inner.chain([least, hint, most]).collect();
    points.sort_unstable();
    points.dedup();
    let grid: Vec<_> = points.into_iter().map(|point| (point, height(point))).collect();
    let peaks = grid.iter().enumerate().filter_map(|(index, &here)| {
        let (left, right) = (grid[index.saturating_sub(1)], *grid.get(index + 1).unwrap_or(&here));
        let is_peak = here.1 >= left.1.max(right.1) && here.1 > left.1.min(right.1);
        is_peak.then(|| climb([left.0, right.0], here, &height))
    });
    peaks.fold(grid[0], |best, peak| if peak.1 > best.1 { peak } else { best }).0
}

/// Where `height` is greatest, given that between two neighbouring `joints` it is `a x + b + c / x`.
pub(super) fn highest_in_pieces(
    [least, most]: [i64; 2],
    joints: impl Iterator<Item = f64>,
    height: impl Fn(i64) -> f64,
) -> i64 {
    let around = |point: f64| [point.floor(), point.ceil()].map(|whole| (whole as i64).clamp(least, most));
    let mut points: Vec<_> = joints.flat_map(around).chain([least, most]).collect();
    points.sort_unstable();
    points.dedup();
    let ends: Vec<_> = points.into_iter().map(|point| (point, height(point))).collect();
    let peaks = ends.windows(2).filter(|piece| piece[1].0 - piece[0].0 > 1).flat_map(|piece| {
        // Times x, it is a parabola, which three points give.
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

/// A golden-section search, from a point that is at least as high as both ends.
fn climb([mut left, mut right]: [i64; 2], mut best: (i64, f64), height: impl Fn(i64) -> f64) -> (i64, f64) {
    const GOLDEN: f64 = 0.382;
    loop {
        let room = if right - best.0 > best.0 - left { right - best.0 } else { left - best.0 };
        if room.abs() < 2 {
            return best;
        }
        let point = best.0 + (room as f64 * GOLDEN).round() as i64;
        let mut other = (point, height(point));
        if other.1 > best.1 {
            std::mem::swap(&mut other, &mut best);
        }
        *if other.0 < best.0 { &mut left } else { &mut right } = other.0;
    }
}
