//! Exchanges status and queries with the other nodes: which nodes are alive, and what their cells know of a statement.
//! The messages go through the metadata store, so nodes need no connections to each other. No row depends on them.

use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use surmise_dataflow::{CellQuery, CellReply};
use tokio::time::{Instant, sleep, timeout};

use crate::clock::now;
use crate::peer_messages::{NODE_STATUSES, NodeStatus, QUERIES, Queries, REPLIES, Replies};
use crate::shared::Shared;
use crate::status::own_status;
use crate::task_slots::TaskSlots;

/// How often a node checks whether its status has changed.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A node announces its status this often even if nothing has changed.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A node's records are removed from the metadata store when its status is this old.
const NODE_EXPIRY_SECONDS: f64 = 600.0;
/// How long a query waits for the other nodes to reply.
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);

/// This node's end of the exchange. In a cluster, the node spawns `announce_status_forever` and `reply_forever` at its
/// start. Request handlers call `query_cells`.
pub(crate) struct PeerExchange {
    shared: Arc<Shared>,
    task_slots: Arc<TaskSlots>,
    /// This node's queries that still wait for replies.
    queries: Mutex<Queries>,
}

/// Removes a query from the metadata store when it is dropped, even if the request was cancelled.
struct OpenQuery<'a> {
    exchange: &'a PeerExchange,
    id: u64,
}

impl Drop for OpenQuery<'_> {
    fn drop(&mut self) {
        self.exchange.update_queries(|queries| {
            queries.remove(&self.id);
        });
    }
}

impl PeerExchange {
    pub(crate) fn new(shared: &Arc<Shared>, task_slots: &Arc<TaskSlots>) -> Self {
        Self { shared: shared.clone(), task_slots: task_slots.clone(), queries: Mutex::default() }
    }

    /// Announces this node's status whenever it changes or a heartbeat is due, and removes expired nodes.
    pub(crate) async fn announce_status_forever(self: Arc<Self>) {
        let shared = &*self.shared;
        let mut last = None::<(NodeStatus, Instant)>;
        loop {
            let status = own_status(shared);
            let is_up_to_date = |(announced, announced_at): &(NodeStatus, Instant)| {
                NodeStatus { at: announced.at, ..status.clone() } == *announced
                    && announced_at.elapsed() < HEARTBEAT_INTERVAL
            };
            if !last.as_ref().is_some_and(is_up_to_date) {
                shared.log.announce(NODE_STATUSES.key(shared.id), Some(NODE_STATUSES.encode(&status)));
                last = Some((status, Instant::now()));
            }
            for (id, other) in NODE_STATUSES.all(shared.metadata()) {
                if now().since(other.at).seconds() > NODE_EXPIRY_SECONDS {
                    self.remove_node(id);
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Removes a node's status, queries and replies from the metadata store.
    pub(crate) fn remove_node(&self, node: u64) {
        for key in [NODE_STATUSES.key(node), QUERIES.key(node), REPLIES.key(node)] {
            self.shared.log.announce(key, None);
        }
    }

    /// Passes each new query of any node to this node's cells, and announces their replies.
    pub(crate) async fn reply_forever(self: Arc<Self>) {
        let shared = &*self.shared;
        let mut replies = Replies::new();
        let mut queries_changed = shared.queries_changed.subscribe();
        while queries_changed.changed().await.is_ok() {
            let queries: Queries = QUERIES.all(shared.metadata()).into_iter().flat_map(|(_, all)| all).collect();
            replies.retain(|id, _| queries.contains_key(id));
            let old_count = replies.len();
            for (id, query) in queries {
                if let Entry::Vacant(reply) = replies.entry(id) {
                    reply.insert(self.task_slots.query_cells(&query).await);
                }
            }
            if replies.len() > old_count {
                shared.log.announce(REPLIES.key(shared.id), Some(REPLIES.encode(&replies)));
            }
        }
    }

    /// Changes this node's open queries, and announces the result.
    fn update_queries(&self, change: impl FnOnce(&mut Queries)) {
        let mut queries = self.queries.lock();
        change(&mut queries);
        self.shared.log.announce(QUERIES.key(self.shared.id), Some(QUERIES.encode(&queries)));
    }

    /// Returns the replies of all the cells that the query concerns, on any node. Returns `None` if one of those cells
    /// is moving, recovering or too busy to reply.
    pub(crate) async fn query_cells(&self, query: CellQuery) -> Option<impl Iterator<Item = CellReply>> {
        let shared = &*self.shared;
        let mut replies = self.task_slots.query_cells(&query).await;
        let expected = (0..shared.grid().cell_count()).filter(|&task_slot| query.concerns(task_slot)).count();
        if replies.len() < expected {
            if !shared.log.capabilities().has_peers {
                return None;
            }
            let open_query = OpenQuery { exchange: self, id: fastrand::u64(..) };
            let mut replies_changed = shared.replies_changed.subscribe();
            self.update_queries(|queries| {
                queries.insert(open_query.id, query);
            });
            let gather = async {
                while replies.len() < expected && replies_changed.changed().await.is_ok() {
                    let all = REPLIES.all(shared.metadata());
                    replies.extend(all.into_iter().filter_map(|(_, mut given)| given.remove(&open_query.id)).flatten());
                }
            };
            timeout(REPLY_TIMEOUT, gather).await.ok()?;
        }
        Some(replies.into_values())
    }
}
