//! Models against the whole joint distribution, and at sizes and lengths that it could not reach.

mod naive;
mod rig;
mod scale;
