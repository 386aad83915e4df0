//! Starts and stops the actors of the task slots that the log assigns to this node.
//!
//! A task slot is one cell and a share of the source partitions. Task slot 0 also runs the actors of which the cluster
//! has only one: the coordinator, the edge controller and the webhook sink. When the layout changes, all the actors
//! are stopped, and the task slots are assigned anew.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use actix::System;
use futures_util::future::Either;
use parking_lot::Mutex;
use surmise_dataflow::{
    CellQuery, CellReply, Context, Coordinator, Dispatcher, MAX_CELLS, Matcher, Role, size_of_grid,
};
use surmise_log::{LogError, RebalanceListener};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::actors::edge_controller::EdgeControllerActor;
use crate::actors::webhook_sink::WebhookSink;
use crate::actors::{ActorHandle, dataflow_context};
use crate::shared::Shared;

/// How long a handover waits for the final snapshots. Without them, the next owner only has more to replay.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
const REJOIN_DELAY: Duration = Duration::from_secs(1);
/// How long a query waits for this node's matchers to reply.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// The actors of one task slot. The optional ones run only in task slot 0. Dropping this stops them all.
struct TaskSlot {
    matcher: ActorHandle<Matcher>,
    dispatcher: ActorHandle<Dispatcher>,
    coordinator: Option<ActorHandle<Coordinator>>,
    edge_controller: Option<ActorHandle<EdgeControllerActor>>,
    webhook_sink: Option<ActorHandle<WebhookSink>>,
}

/// This node's task slots. It is the log's rebalance listener, so the log calls it when the assignment changes.
pub(crate) struct TaskSlots {
    shared: Arc<Shared>,
    /// The context of the layout that new actors are started for.
    context: Mutex<Context>,
    /// The actix system to start actors in, since the log may call from a thread of its own.
    system: System,
    assigned: Mutex<BTreeMap<u32, TaskSlot>>,
    has_joined: AtomicBool,
}

impl TaskSlots {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: shared.clone(),
            context: Mutex::new(dataflow_context(shared, shared.layout())),
            system: System::current(),
            assigned: Mutex::default(),
            has_joined: AtomicBool::new(false),
        }
    }

    /// Joins the nodes that share the task slots of the latest layout, after it has stopped those of any other. Blocks
    /// on the log.
    pub(crate) fn join(self: &Arc<Self>) -> Result<(), LogError> {
        let layout = self.shared.layout();
        let mut assigned = self.assigned.lock();
        let mut context = self.context.lock();
        let mut ended = BTreeMap::new();
        if context.layout != layout {
            tracing::info!(rows = layout.grid.shards, columns = layout.grid.statement_groups, "the grid has changed");
            *context = dataflow_context(&self.shared, layout);
            ended = std::mem::take(&mut *assigned);
        }
        drop((context, assigned));
        shut_down(ended);
        self.shared.running_layout.store(layout.epoch, Ordering::SeqCst);
        self.shared.log.join(size_of_grid(layout.grid), self.clone())
    }

    /// Calls `join` after each change of the layout.
    pub(crate) async fn follow_layout_forever(self: Arc<Self>, mut changes: watch::Receiver<()>) {
        while changes.changed().await.is_ok() {
            let this = self.clone();
            if let Ok(Err(error)) = spawn_blocking(move || this.join()).await {
                tracing::warn!(%error, "cannot take cells of the new grid yet");
                sleep(REJOIN_DELAY).await;
                changes.mark_changed();
            }
        }
    }

    /// Whether the node has been through a rebalance, even one that assigned it nothing.
    pub(crate) fn has_joined(&self) -> bool {
        self.has_joined.load(Ordering::SeqCst)
    }

    /// Sends a query to this node's cells that it concerns. Returns the replies that arrive in time, by task slot.
    pub(crate) async fn query_cells(&self, query: &CellQuery) -> BTreeMap<u32, CellReply> {
        let start_query = |(index, task_slot): (&u32, &TaskSlot)| {
            let call = match query.clone() {
                CellQuery::Progress(source) => {
                    Either::Left(task_slot.dispatcher.call(move |it| Some(CellReply::Progress(it.progress(source)))))
                }
                query => Either::Right(task_slot.matcher.call(move |matcher| matcher.reply(&query))),
            };
            (*index, call)
        };
        let calls: Vec<_> =
            self.assigned.lock().iter().filter(|(index, _)| query.concerns(**index)).map(start_query).collect();
        let deadline = tokio::time::Instant::now() + QUERY_TIMEOUT;
        let mut replies = BTreeMap::new();
        for (index, call) in calls {
            let reply = tokio::time::timeout_at(deadline, call).await.ok().flatten().flatten();
            if let Some(reply) = reply {
                replies.insert(index, reply);
            }
        }
        replies
    }

    /// Hands every task slot over, as the node stops.
    pub(crate) fn release_all(&self) {
        self.on_revoked(&Vec::from_iter(0..MAX_CELLS), false);
    }
}

impl RebalanceListener for TaskSlots {
    /// Starts the actors of newly assigned task slots.
    fn on_assigned(&self, task_slots: &[u32], count: u32) {
        System::set_current(self.system.clone());
        let mut assigned = self.assigned.lock();
        let (shared, context) = (&self.shared, self.context.lock());
        let grid = context.layout.grid;
        if shared.is_stopping.load(Ordering::SeqCst) || count != grid.cell_count() {
            return;
        }
        for (index, cell) in (0..).zip(grid.cells()).filter(|(index, _)| task_slots.contains(index)) {
            let name = |role| format!("{role} {},{}", cell.shard, cell.statement_group);
            assigned.entry(index).or_insert_with(|| TaskSlot {
                matcher: ActorHandle::start(shared, Role::Cell(index), name("matcher"), (context.clone(), cell)),
                dispatcher: ActorHandle::start(
                    shared,
                    Role::Dispatcher(index),
                    name("dispatcher"),
                    (context.clone(), index),
                ),
                coordinator: (index == 0)
                    .then(|| ActorHandle::start(shared, Role::Coordinator, "coordinator".to_owned(), context.clone())),
                edge_controller: (index == 0).then(|| {
                    ActorHandle::start(shared, Role::EdgeController, "edge controller".to_owned(), shared.clone())
                }),
                webhook_sink: (index == 0)
                    .then(|| ActorHandle::start(shared, Role::WebhookSink, "webhook sink".to_owned(), shared.clone())),
            });
        }
        self.has_joined.store(true, Ordering::SeqCst);
        if !task_slots.is_empty() {
            tracing::info!(?task_slots, "took cells");
        }
    }

    /// Stops the actors of revoked task slots. They save what they have first, unless the task slots are lost, in which
    /// case another node may already own them.
    fn on_revoked(&self, task_slots: &[u32], are_lost: bool) {
        let revoked: BTreeMap<_, _> =
            self.assigned.lock().extract_if(.., |index, _| task_slots.contains(index)).collect();
        if revoked.is_empty() {
            return;
        }
        let task_slots = Vec::from_iter(revoked.keys().copied());
        if are_lost {
            tracing::warn!(?task_slots, "lost cells");
            return;
        }
        shut_down(revoked);
        tracing::info!(?task_slots, "handed cells over");
    }
}

/// Stops the actors once they have saved what they have.
fn shut_down(task_slots: BTreeMap<u32, TaskSlot>) {
    let (done, all_done) = mpsc::channel();
    for task_slot in task_slots.values() {
        task_slot.matcher.shut_down(&done);
        task_slot.dispatcher.shut_down(&done);
        if let Some(coordinator) = &task_slot.coordinator {
            coordinator.shut_down(&done);
        }
        if let Some(edge_controller) = &task_slot.edge_controller {
            edge_controller.shut_down(&done);
        }
        if let Some(webhook_sink) = &task_slot.webhook_sink {
            webhook_sink.shut_down(&done);
        }
    }
    // Nothing is sent on the channel. The wait ends when the last actor drops its sender.
    drop(done);
    _ = all_done.recv_timeout(HANDOVER_TIMEOUT);
}
