//! What the tests are built from.

mod broker;
mod cluster;
mod feed;
mod load;
mod node;
pub(crate) mod program;
mod publisher;
mod reader;
mod rows;
mod turn;

pub(crate) use broker::{Broker, OwnBroker};
pub(crate) use cluster::Cluster;
pub(crate) use feed::{Event, Feed, ORDERS, PAYMENTS, STREAMS};
pub(crate) use load::Load;
pub(crate) use node::{Node, refusal_of};
pub(crate) use reader::Reader;
pub(crate) use rows::{Row, assert_same, rows_of_run};
pub(crate) use turn::Turn;
