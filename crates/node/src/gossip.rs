//! What nodes tell each other for people's sake: that they are there, and what their cells know of a statement.
//! It goes by the board, so there is no connection between nodes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use surmise_event::StreamId;
use surmise_log::Position;
use tokio::time::{Instant, sleep, timeout};

use crate::notes::{Answers, NodeStatus, Questions, Tally};
use crate::records::encode;
use crate::seats::Seats;
use crate::shared::{Shared, now};
use crate::status::own_status;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A node that has nothing new says so this often.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// What a node announced is taken off the board after this long a silence.
const FORGOTTEN_AFTER_SECONDS: f64 = 600.0;
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);
const KINDS: [fn(u64) -> Position; 3] = [Position::Node, Position::Questions, Position::Answers];

pub(crate) struct Gossip {
    shared: Arc<Shared>,
    seats: Arc<Seats>,
    questions: Mutex<Questions>,
}

/// Is on the board for as long as it lives.
struct Question<'a>(&'a Gossip, u64);

impl Drop for Question<'_> {
    fn drop(&mut self) {
        self.0.change_questions(|questions| _ = questions.remove(&self.1));
    }
}

impl Gossip {
    pub(crate) fn new(shared: &Arc<Shared>, seats: &Arc<Seats>) -> Self {
        Self { shared: shared.clone(), seats: seats.clone(), questions: Mutex::default() }
    }

    pub(crate) async fn keep_announcing(self: Arc<Self>) {
        let (shared, mut last) = (&*self.shared, None::<(NodeStatus, Instant)>);
        loop {
            let status = own_status(shared);
            let is_known = |(said, when): &(NodeStatus, Instant)| {
                NodeStatus { at: said.at, ..status.clone() } == *said && when.elapsed() < HEARTBEAT
            };
            if !last.as_ref().is_some_and(is_known) {
                shared.log.announce(Position::Node(shared.id), Some(encode(&status)));
                last = Some((status, Instant::now()));
            }
            for (at, other) in shared.notes::<NodeStatus>(Position::Node) {
                if let Position::Node(id) = at
                    && now().since(other.at).seconds() > FORGOTTEN_AFTER_SECONDS
                {
                    self.forget(id);
                }
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    pub(crate) fn forget(&self, node: u64) {
        KINDS.iter().for_each(|kind| self.shared.log.announce(kind(node), None));
    }

    pub(crate) async fn keep_answering(self: Arc<Self>) {
        let (shared, mut answers) = (&*self.shared, Answers::new());
        let mut asked = shared.asked.subscribe();
        while asked.changed().await.is_ok() {
            let questions: Questions =
                shared.notes::<Questions>(Position::Questions).into_iter().flat_map(|(_, all)| all).collect();
            answers.retain(|number, _| questions.contains_key(number));
            let known = answers.len();
            for (number, statement) in questions {
                if let Entry::Vacant(answer) = answers.entry(number) {
                    answer.insert(self.seats.tallies(statement).await);
                }
            }
            if answers.len() > known {
                shared.log.announce(Position::Answers(shared.id), Some(encode(&answers)));
            }
        }
    }

    fn change_questions(&self, change: impl FnOnce(&mut Questions)) {
        let mut questions = self.questions.lock();
        change(&mut questions);
        self.shared.log.announce(Position::Questions(self.shared.id), Some(encode(&*questions)));
    }

    /// Over all cells. `None` if one of them is moving, recovering or too busy to say.
    pub(crate) async fn tally(&self, statement: StreamId) -> Option<Tally> {
        let (shared, mut tallies) = (&*self.shared, self.seats.tallies(statement).await);
        let is_whole = |tallies: &BTreeMap<u32, Tally>| tallies.len() == shared.seats() as usize;
        if !is_whole(&tallies) {
            shared.log.cluster()?;
            let (question, mut answered) = (Question(self, fastrand::u64(..)), shared.answered.subscribe());
            self.change_questions(|questions| _ = questions.insert(question.1, statement));
            let gather = async {
                while !is_whole(&tallies) && answered.changed().await.is_ok() {
                    let all = shared.notes::<Answers>(Position::Answers);
                    tallies
                        .extend(all.into_iter().filter_map(|(_, mut answers)| answers.remove(&question.1)).flatten());
                }
            };
            timeout(ANSWER_PATIENCE, gather).await.ok()?;
        }
        tallies.into_values().reduce(|a, b| Tally {
            rows: a.rows + b.rows,
            held: a.held + b.held,
            null_keys: a.null_keys + b.null_keys,
        })
    }
}
