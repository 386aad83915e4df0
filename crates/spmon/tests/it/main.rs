//! Seeded properties: of chances, of regions, and of the whole loop between edges and a thinner.

mod field;
mod regions;
mod thinning;
