//! What a model keeps for one key. Snapshots store all of it as it is.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Timestamp, Value};

use crate::evidence::LeftOut;
use crate::means::Means;
use crate::wide_float::WideFloat;

/// This many numbers take about the memory of one partial match, which is the unit of a statement's budget.
const NUMBERS_PER_BUDGET_UNIT: usize = 16;

/// The budget units of this many numbers, and of what holds them.
pub(crate) fn units(numbers: usize) -> usize {
    numbers.div_ceil(NUMBERS_PER_BUDGET_UNIT).max(1)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeyState {
    /// The key's belief, last predicted distribution and learned counts, arranged by the model's `Layout`.
    pub(crate) numbers: Box<[WideFloat]>,
    pub(crate) steps: u64,
    /// The time of the key's last step.
    pub(crate) time: Timestamp,
    /// `None` until the key needs any of it, which most models never do.
    pub(crate) more: Option<Box<More>>,
}

impl KeyState {
    /// The size in budget units.
    pub(crate) fn size(&self) -> usize {
        units(self.numbers.len()) + self.more.as_ref().map_or(0, |more| more.size)
    }

    pub(crate) fn more(&mut self) -> &mut More {
        self.more.get_or_insert_default()
    }

    /// The time of the key's latest event.
    pub(crate) fn last_event_time(&self) -> Timestamp {
        self.more.as_ref().and_then(|more| more.latest.as_ref()).map_or(self.time, Event::time)
    }
}

/// The parts of a key's state that only some models have.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct More {
    /// The budget units of the members, the gathered events and the past steps.
    pub(crate) size: usize,
    /// One for each variable of an outer `VALUE OF`.
    pub(crate) means: Vec<Means>,
    /// The members that have counts or means of their own.
    pub(crate) members: HashMap<Value, MemberState>,
    /// Under `EACH` or `EVERY`: the key's latest event, and what has been gathered for its next step.
    pub(crate) latest: Option<Event>,
    pub(crate) next: Option<Gathered>,
    /// Under `AFTER`: the steps that have yet to give their rows, oldest first.
    pub(crate) past: VecDeque<PastStep>,
    pub(crate) omissions: Vec<Omissions>,
}

impl More {
    /// Counts a value that a step has left out.
    pub(crate) fn count(&mut self, left_out: &LeftOut, time: Timestamp) {
        let is_alike =
            |known: &&mut Omissions| (known.last.variable, known.last.cause) == (left_out.variable, left_out.cause);
        match self.omissions.iter_mut().find(is_alike) {
            Some(known) => *known = Omissions { count: known.count + 1, last: left_out.clone(), time },
            None => self.omissions.push(Omissions { count: 1, last: left_out.clone(), time }),
        }
    }

    pub(crate) fn clear_past(&mut self) {
        self.size -= self.past.drain(..).map(|step| step.size()).sum::<usize>();
    }

    pub(crate) fn take_next(&mut self) -> Option<Gathered> {
        self.next.take().inspect(|next| self.size -= next.members.len())
    }
}

/// The values of one variable that a key's steps have left out for one cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Omissions {
    pub count: u64,
    /// The last of them, and the time of its step.
    pub last: LeftOut,
    pub time: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemberState {
    pub(crate) counts: Box<[WideFloat]>,
    /// One for each variable of an inner `VALUE OF`.
    pub(crate) means: Vec<Means>,
}

/// The values for a step that waits for its time to pass. Each observed variable has its last one that was not null.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Gathered {
    pub(crate) due: Timestamp,
    pub(crate) values: Vec<Value>,
    pub(crate) members: HashMap<Value, MemberValues>,
}

/// A member's part in one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemberValues {
    pub(crate) values: Vec<Value>,
    pub(crate) latest: Event,
}

/// A step as it was taken, so that it can be taken again with hindsight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PastStep {
    pub(crate) time: Timestamp,
    /// The inputs of the outer circuit.
    pub(crate) inputs: Box<[WideFloat]>,
    /// The event that each of its rows selects from: the key's, or one for each member.
    pub(crate) events: Vec<Event>,
    /// For an inner target, the inputs of the inner circuit for each member.
    pub(crate) member_inputs: Box<[WideFloat]>,
    pub(crate) left_out: Vec<LeftOut>,
}

impl PastStep {
    pub(crate) fn size(&self) -> usize {
        units(self.inputs.len() + self.member_inputs.len()) + self.events.len()
    }
}
