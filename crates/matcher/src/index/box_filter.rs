//! Tests a point against all the boxes of one k-d tree node, four at a time with SIMD.
//!
//! Edges are stored as `f32` distances from their median. Rounding keeps their order, so a box that contains the point
//! always passes, and any other passes only if it is very near.

use smallvec::SmallVec;
use surmise_event::prefetch;
use wide::f32x4;

use super::Bounds;

/// The lows and the highs of four boxes on one axis.
type Quad = [f32x4; 2];

/// An approximate copy of up to 64 boxes.
pub(super) struct BoxFilter {
    /// The median edge on each axis, from which distances are measured.
    origin: [f64; 2],
    /// For each group of four boxes, one quad for each axis.
    quads: Box<[Quad]>,
    /// Whether no box is bounded on the second axis, which `quads` then leaves out.
    is_flat: bool,
}

impl BoxFilter {
    /// Takes up to 64 boxes.
    pub(super) fn of(boxes: impl Iterator<Item = Bounds>) -> Self {
        let boxes: SmallVec<[Bounds; 64]> = boxes.collect();
        let median = |axis: usize| {
            let edges = boxes.iter().flat_map(|bounds| [bounds.0[2 * axis], bounds.0[2 * axis + 1]]);
            let mut edges: SmallVec<[f64; 128]> = edges.filter(|edge| edge.is_finite()).collect();
            let middle = edges.len() / 2;
            (!edges.is_empty()).then(|| *edges.select_nth_unstable_by(middle, f64::total_cmp).1)
        };
        let medians = [median(0), median(1)];
        let origin = medians.map(Option::unwrap_or_default);
        let axes = 1 + usize::from(medians[1].is_some());
        let lanes = |four: &[Bounds], edge: usize| {
            let distance = |lane: usize| four.get(lane).map_or(f64::NAN, |bounds| bounds.0[edge] - origin[edge / 2]);
            f32x4::from_array(std::array::from_fn(|lane| distance(lane) as f32))
        };
        let mut quads = Vec::with_capacity(boxes.len().div_ceil(4) * axes);
        for four in boxes.chunks(4) {
            quads.extend((0..axes).map(|axis| [lanes(four, 2 * axis), lanes(four, 2 * axis + 1)]));
        }
        Self { origin, quads: quads.into(), is_flat: axes == 1 }
    }

    /// A bit for each box that may contain the point.
    #[inline(always)]
    pub(super) fn candidates(&self, point: [f64; 2]) -> u64 {
        let [x, y] = [0, 1].map(|axis| f32x4::splat((point[axis] - self.origin[axis]) as f32));
        let within = |[low, high]: &Quad, along: f32x4| low.simd_le(along) & along.simd_le(*high);
        let append = |bits: u64, passed: f32x4| bits << 4 | u64::from(passed.to_bitmask());
        if self.is_flat {
            return self.quads.iter().rev().map(|quad| within(quad, x)).fold(0, append);
        }
        self.quads
            .as_chunks()
            .0
            .iter()
            .rev()
            .map(|[first_axis, second_axis]| within(first_axis, x) & within(second_axis, y))
            .fold(0, append)
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch(&*self.quads);
    }
}
