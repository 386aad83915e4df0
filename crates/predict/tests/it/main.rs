//! Tests of models: against a naive filter over the whole joint distribution, and at sizes that such a filter cannot
//! reach.

mod harness;
mod naive;
mod scale;
