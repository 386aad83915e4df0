//! The seats that this node holds. A seat is a cell and a share of the source partitions; the first also keeps time,
//! gives edges their filters, and webhooks their rows.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use actix::System;
use parking_lot::Mutex;

use surmise_log::{Role, Usher};

use crate::actors::Hired;
use crate::actors::courier::Courier;
use crate::actors::dispatcher::Dispatcher;
use crate::actors::matcher::Matcher;
use crate::actors::thinner::Thinner;
use crate::actors::timekeeper::Timekeeper;
use crate::news::{Answer, Question};
use crate::shared::Shared;

/// How long the last snapshots may take. Without them the next holder only has more to replay.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);
const VISITOR_PATIENCE: Duration = Duration::from_secs(2);

struct Seat {
    matcher: Hired<Matcher>,
    dispatcher: Hired<Dispatcher>,
    timekeeper: Option<Hired<Timekeeper>>,
    thinner: Option<Hired<Thinner>>,
    courier: Option<Hired<Courier>>,
}

pub(crate) struct Seats {
    shared: Arc<Shared>,
    system: System,
    held: Mutex<BTreeMap<u32, Seat>>,
    has_joined: AtomicBool,
}

impl Seats {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: shared.clone(),
            system: System::current(),
            held: Mutex::default(),
            has_joined: AtomicBool::new(false),
        }
    }

    /// Whether it has been through a round of assignment, even one that gave it nothing.
    pub(crate) fn has_joined(&self) -> bool {
        self.has_joined.load(Ordering::SeqCst)
    }

    /// By seat, from those that answer in time.
    pub(crate) async fn ask(&self, question: &Question) -> BTreeMap<u32, Answer> {
        let ask = |(index, seat): (&u32, &Seat)| {
            let question = question.clone();
            (*index, seat.matcher.visit(move |matcher| matcher.answer(&question)))
        };
        let visits: Vec<_> = self.held.lock().iter().filter(|(index, _)| question.concerns(**index)).map(ask).collect();
        let (give_up, mut answers) = (tokio::time::Instant::now() + VISITOR_PATIENCE, BTreeMap::new());
        for (index, visit) in visits {
            let answer = tokio::time::timeout_at(give_up, visit).await.ok().flatten().flatten();
            answers.extend(answer.map(|answer| (index, answer)));
        }
        answers
    }

    pub(crate) fn give_up_all(&self) {
        self.give_up(&Vec::from_iter(0..self.shared.seats()), false);
    }
}

impl Usher for Seats {
    fn take(&self, seats: &[u32]) {
        System::set_current(self.system.clone());
        let (shared, mut held) = (&self.shared, self.held.lock());
        if shared.is_stopping.load(Ordering::SeqCst) {
            return;
        }
        for (index, cell) in (0..).zip(shared.grid.cells()).filter(|(index, _)| seats.contains(index)) {
            let name = |role| format!("{role} {},{}", cell.row, cell.column);
            held.entry(index).or_insert_with(|| Seat {
                matcher: Hired::start(shared, Role::Cell(index), name("matcher"), cell),
                dispatcher: Hired::start(shared, Role::Dispatcher(index), name("dispatcher"), index),
                timekeeper: (index == 0).then(|| Hired::start(shared, Role::Timekeeper, "timekeeper".to_owned(), ())),
                thinner: (index == 0).then(|| Hired::start(shared, Role::Thinner, "thinner".to_owned(), ())),
                courier: (index == 0).then(|| Hired::start(shared, Role::Courier, "courier".to_owned(), ())),
            });
        }
        self.has_joined.store(true, Ordering::SeqCst);
        if !seats.is_empty() {
            tracing::info!(?seats, "took cells");
        }
    }

    fn give_up(&self, seats: &[u32], are_lost: bool) {
        let leaving: BTreeMap<_, _> = self.held.lock().extract_if(.., |index, _| seats.contains(index)).collect();
        if leaving.is_empty() {
            return;
        }
        let seats = Vec::from_iter(leaving.keys());
        if are_lost {
            return tracing::warn!(?seats, "lost cells");
        }
        let (done, all_done) = mpsc::channel();
        for seat in leaving.values() {
            seat.matcher.wind_up(&done);
            seat.dispatcher.wind_up(&done);
            seat.timekeeper.iter().for_each(|timekeeper| timekeeper.wind_up(&done));
            seat.thinner.iter().for_each(|thinner| thinner.wind_up(&done));
            seat.courier.iter().for_each(|courier| courier.wind_up(&done));
        }
        drop(done);
        _ = all_done.recv_timeout(HANDOVER_PATIENCE);
        tracing::info!(?seats, "handed cells over");
    }
}
