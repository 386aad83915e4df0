//! What nodes tell each other for people's sake: that they are there, and what their cells know of a statement.
//! It goes by the board, so there is no connection between nodes.

use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use surmise_log::Position;
use tokio::time::{Instant, sleep, timeout};

use crate::news::{Answer, Answers, NodeStatus, Question, Questions};
use crate::records::encode;
use crate::seats::Seats;
use crate::shared::{Shared, now};
use crate::status::{own_status, weighed};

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
struct Posted<'a>(&'a Gossip, u64);

impl Drop for Posted<'_> {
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
            let status = weighed(own_status(shared));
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
            for (number, question) in questions {
                if let Entry::Vacant(answer) = answers.entry(number) {
                    answer.insert(self.seats.ask(&question).await);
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

    /// The answers of all the cells that it concerns. `None` if one of them is moving, recovering or too busy to say.
    pub(crate) async fn ask(&self, question: Question) -> Option<impl Iterator<Item = Answer>> {
        let (shared, mut answers) = (&*self.shared, self.seats.ask(&question).await);
        let wanted = (0..shared.seats()).filter(|&seat| question.concerns(seat)).count();
        if answers.len() < wanted {
            shared.log.cluster()?;
            let (posted, mut answered) = (Posted(self, fastrand::u64(..)), shared.answered.subscribe());
            self.change_questions(|questions| _ = questions.insert(posted.1, question));
            let gather = async {
                while answers.len() < wanted && answered.changed().await.is_ok() {
                    let all = shared.notes::<Answers>(Position::Answers);
                    answers.extend(all.into_iter().filter_map(|(_, mut given)| given.remove(&posted.1)).flatten());
                }
            };
            timeout(ANSWER_PATIENCE, gather).await.ok()?;
        }
        Some(answers.into_values())
    }
}
