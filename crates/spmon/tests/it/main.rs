//! Seeded property tests of constraints' probabilities, of similarity regions, and of the whole loop between edges and
//! an edge controller.

mod filtering;
mod regions;
mod simulation;
