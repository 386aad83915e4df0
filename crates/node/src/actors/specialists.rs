//! The actors that do a specialty's work for all of a node's cells, so that its statements use every core.
//! They keep nothing: a statement's memory comes with its errand, and the cell commits the rows.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use actix::prelude::*;
use parking_lot::Mutex;
use surmise_engine::{Errand, Specialists, Specialty};

const MOST_OF_A_KIND: usize = 16;

struct Specialist(Specialty);

impl Actor for Specialist {
    type Context = Context<Self>;
}

/// A cell waits for its errands, so a mailbox holds at most one of these for each cell.
struct Assignment(Vec<Errand>, mpsc::Sender<Vec<Errand>>);

impl Message for Assignment {
    type Result = ();
}

impl Handler<Assignment> for Specialist {
    type Result = ();

    fn handle(&mut self, Assignment(mut errands, done): Assignment, _: &mut Context<Self>) {
        match catch_unwind(AssertUnwindSafe(|| errands.iter_mut().for_each(Errand::run))) {
            Ok(()) => _ = done.send(errands),
            Err(_) => tracing::error!(specialty = ?self.0, "an errand failed"),
        }
    }
}

type Hand = (Addr<Specialist>, Arbiter);

/// A specialty's actors are started with its first errand, one for each core.
#[derive(Default)]
pub(crate) struct Staff {
    actors: Mutex<BTreeMap<Specialty, Vec<Hand>>>,
    turn: AtomicUsize,
}

fn hire(specialty: Specialty) -> Vec<Hand> {
    let count = std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_OF_A_KIND);
    tracing::info!(?specialty, count, "started actors");
    let start =
        |arbiter: Arbiter| (Specialist::start_in_arbiter(&arbiter.handle(), move |_| Specialist(specialty)), arbiter);
    std::iter::repeat_with(Arbiter::new).take(count).map(start).collect()
}

impl Specialists for Staff {
    fn run(&self, errands: Vec<Errand>) -> Vec<Errand> {
        let (count, (done, all_done), mut actors) = (errands.len(), mpsc::channel(), self.actors.lock());
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for (turn, errand) in (self.turn.fetch_add(count, Ordering::Relaxed)..).zip(errands) {
            let specialty = errand.specialty();
            let hands = actors.entry(specialty).or_insert_with(|| hire(specialty)).len();
            shares.entry((specialty, turn % hands)).or_default().push(errand);
        }
        for ((specialty, hand), share) in shares {
            actors[&specialty][hand].0.do_send(Assignment(share, done.clone()));
        }
        drop((done, actors));
        let errands: Vec<_> = all_done.into_iter().flatten().collect();
        // Its supervisor then rebuilds the cell from the log.
        assert_eq!(errands.len(), count, "an errand was lost, and a statement's memory with it");
        errands
    }
}

impl Drop for Staff {
    fn drop(&mut self) {
        self.actors.get_mut().values().flatten().for_each(|(_, arbiter)| _ = arbiter.stop());
    }
}
