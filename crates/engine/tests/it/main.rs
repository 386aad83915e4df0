//! Tests of the engine. Most are properties: `generate` makes a random script in the small language of `model`,
//! `cluster` plays the script on real engines, and `naive` computes what the rows should have been. The other tests
//! spell out their own events, mostly through `harness`.
//!
//! `PROPERTY_SEEDS=1000..50000` runs the properties on other seeds, and `PROPERTY_SEEDS=7..8` replays one seed.

mod batches;
mod cluster;
mod forgetting;
mod generate;
mod harness;
mod jobs;
mod lineage;
mod live_time;
mod model;
mod naive;
mod order;
mod prediction;
mod properties;
mod recognition;
mod regular;
mod repetition;
mod routing;
mod running_functions;
mod scale;
mod slices;
mod snapshots;
mod text_gates;
mod text_index;
mod worlds;
