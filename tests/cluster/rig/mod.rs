//! The test harness. A `Cluster` runs `Node`s on a `Broker`. A `Publisher` or a `Load` sends it the events of a `Feed`,
//! and its rows are compared with `rows_of_run`.

mod broker;
mod cluster;
mod feed;
mod load;
mod node;
mod permit;
pub(crate) mod program;
mod proxy;
mod publisher;
mod reader;
mod rows;

pub(crate) use broker::{Broker, PrivateBroker};
pub(crate) use cluster::Cluster;
pub(crate) use feed::{Event, Feed, ORDERS, PAYMENTS, STREAMS};
pub(crate) use load::Load;
pub(crate) use node::{Node, assert_start_refused};
pub(crate) use permit::TestPermit;
pub(crate) use publisher::{Publisher, Record};
pub(crate) use reader::Reader;
pub(crate) use rows::{Row, assert_same, rows_of_run};
