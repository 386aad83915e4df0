//! The states in which the runs of a pattern wait.
//!
//! A run that binds an event forks into one run for each thing that may come next, such as another repeat or a later
//! step. A state is one such choice. Each step that binds is a position of a regular expression, with sequences
//! written out. A step's own repeats, and the filled members of an `ALL OF`, are counted by the run instead.
//!
//! Snapshots store the indexes of states, so their order must stay as it is.

use std::ops::Range;

use foldhash::HashMap;

use super::regular::{Program, Regular, TooLarge};
use super::{Connector, Pattern};
use crate::limits::MAX_POSITIONS;

/// A set of a pattern's members, with one bit for each member's index.
pub type MemberSet = u64;

#[derive(Debug, Default)]
pub struct StateGraph {
    pub states: Vec<Wait>,
    /// The states in which an event may start a run. The first is state 0, and they are consecutive.
    pub starts: usize,
    /// For each position, where a run may go once it has bound an event there.
    pub transitions: Vec<Transitions>,
    /// Under `EMIT SKIP`, the state in which a match waits for the runs that started before it.
    pub held: Option<usize>,
    /// Why the pattern cannot be run, if it cannot.
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It can match without binding an event.
    Empty,
    /// An event can reach this step in two ways, so one match would count twice.
    Ambiguous(usize),
    /// This `NEXT NOT` or `GREEDY` member can be followed by the pattern's end.
    Unfollowed(usize),
}

/// What a run waits for.
#[derive(Clone, Debug)]
pub struct Wait {
    /// The awaited step. With `None`, the run waits for its deadline, and is a match if it survives until then.
    pub step: Option<usize>,
    pub position: usize,
    pub connector: Connector,
    /// An event that satisfies one of these members ends the run, unless the run binds it.
    pub forbidden: MemberSet,
    /// An event that satisfies one of these members is not bound.
    pub vetoed: MemberSet,
    /// Set if some of those members apply only to the next event. A run that survives it goes to this state.
    pub after_next: Option<usize>,
    /// The `UNTIL` members that end a step's greed. An event that satisfies one is evaluated in the state beside it.
    pub releases: Vec<(usize, usize)>,
}

/// The states that may follow a position.
#[derive(Debug, Default)]
pub struct Transitions {
    /// The state that waits for another event of the same step.
    pub again: Option<usize>,
    /// The states that wait for a later step, or for the deadline.
    pub onward: Vec<usize>,
    /// For a greedy step, those states while it could still bind more.
    pub yielding: Option<Vec<usize>>,
    /// Whether the pattern may end here.
    pub accepts: bool,
}

#[derive(Clone, Copy)]
enum Mark {
    Join(Connector),
    Ban(MemberSet),
    BanNext(MemberSet),
    /// Ends the ban of an `UNTIL`.
    Lift(MemberSet),
    /// Leaves to a greedy member every event that it satisfies.
    Yield(MemberSet),
    Impassable,
}

/// What the marks since the last bound event ask of the next one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Context {
    connector: Connector,
    banned: MemberSet,
    banned_next: MemberSet,
    yielded: MemberSet,
}

impl Context {
    fn joined_by(connector: Connector) -> Self {
        Self { connector, banned: 0, banned_next: 0, yielded: 0 }
    }

    fn after(self, mark: Mark) -> Option<Self> {
        match mark {
            Mark::Join(connector) => Some(Self { connector, ..self }),
            Mark::Ban(members) => Some(Self { banned: self.banned | members, ..self }),
            Mark::BanNext(members) => Some(Self { banned_next: self.banned_next | members, ..self }),
            Mark::Yield(members) => Some(Self { yielded: self.yielded | members, ..self }),
            Mark::Lift(members) => Some(Self { banned: self.banned & !members, ..self }),
            Mark::Impassable => None,
        }
    }
}

/// The mark of a run that leaves a greedy step, whose next event `connector` would have found.
fn greed(member: usize, connector: Connector) -> Mark {
    if connector == Connector::Next { Mark::BanNext(1 << member) } else { Mark::Yield(1 << member) }
}

impl Pattern {
    pub fn state_graph(&self) -> Result<StateGraph, TooLarge> {
        let program = Program::of(&self.regular(0..self.steps.len(), self.sequences.len(), Connector::Then))?;
        let mut builder = Builder { pattern: self, program, graph: StateGraph::default(), known: HashMap::default() };
        builder.add_starts()?;
        for position in 0..builder.program.positions.len() {
            let transitions = builder.transitions_of(position)?;
            builder.graph.transitions.push(transitions);
        }
        if self.skip.is_some() {
            builder.graph.held = Some(builder.state(None, Context::joined_by(Connector::ThenAny), false)?);
        }
        Ok(builder.graph)
    }

    /// The expression of some steps, among which only the first `sequences` can lie. `entry` is the connector of the
    /// first of them, which the caller has marked.
    fn regular(&self, steps: Range<usize>, sequences: usize, entry: Connector) -> Regular<usize, Mark> {
        let joined = |connector, part| Regular::Sequence(vec![Regular::Mark(Mark::Join(connector)), part]);
        let repeated = |body, min, max| Regular::Repeat { body: Box::new(body), min, max, is_greedy: true };
        let mut parts = Vec::new();
        let mut index = steps.start;
        while index < steps.end {
            let step = &self.steps[index];
            let (member, connector) = (step.members.start, if index == steps.start { entry } else { step.connector });
            let (part, end) = match self.sequences[..sequences].iter().rposition(|it| it.steps.start == index) {
                Some(inner) => {
                    let sequence = &self.sequences[inner];
                    let (body, repeat) = (self.regular(sequence.steps.clone(), inner, connector), sequence.repeat);
                    let more = joined(repeat.joined_by.unwrap_or(connector), body.clone());
                    let more =
                        repeated(more, repeat.min.saturating_sub(1), repeat.max.map(|max| max.saturating_sub(1)));
                    let most = u32::from(repeat.max != Some(0));
                    (repeated(Regular::Sequence(vec![body, more]), repeat.min.min(1), Some(most)), sequence.steps.end)
                }
                None => {
                    let nothing = || Regular::Sequence(Vec::new());
                    let part = match (step.connector, step.repeat) {
                        (Connector::ThenNot, _) => Regular::Mark(Mark::Ban(1 << member)),
                        (Connector::NextNot, _) => Regular::Mark(Mark::BanNext(1 << member)),
                        (Connector::Until { .. }, _) => Regular::Mark(Mark::Lift(1 << member)),
                        // The position cannot be reached, but the states after it have their indexes all the same.
                        (_, Some(repeat)) if repeat.max == Some(0) => Regular::Alternation(vec![
                            Regular::Sequence(vec![Regular::Mark(Mark::Impassable), Regular::Position(index)]),
                            nothing(),
                        ]),
                        (_, Some(repeat)) if repeat.min == 0 => {
                            let skipped =
                                if repeat.is_greedy { Regular::Mark(greed(member, connector)) } else { nothing() };
                            Regular::Alternation(vec![Regular::Position(index), skipped])
                        }
                        _ => Regular::Position(index),
                    };
                    (part, index + 1)
                }
            };
            parts.push(if index > steps.start && step.binds() { joined(connector, part) } else { part });
            index = end;
        }
        Regular::Sequence(parts)
    }

    /// The members of the `UNTIL`s that end the repeats which a step is in.
    fn untils(&self, step: usize) -> MemberSet {
        let covers = |connector| matches!(connector, Connector::Until { first } if usize::from(first) <= step);
        self.steps[step..].iter().filter(|it| covers(it.connector)).fold(0, |set, it| set | 1 << it.members.start)
    }
}

struct Builder<'a> {
    pattern: &'a Pattern,
    program: Program<usize, Mark>,
    graph: StateGraph,
    /// The index of each state. The flag tells a start from a later state.
    known: HashMap<(Option<usize>, Context, bool), usize>,
}

impl Builder<'_> {
    fn step_at(&self, position: usize) -> usize {
        self.program.positions[position].0
    }

    /// The ways on from an instruction. `again` is a step that the run can bind as well.
    fn follow(
        &mut self,
        instruction: usize,
        context: Context,
        again: Option<usize>,
    ) -> Result<Vec<(Option<usize>, Context)>, TooLarge> {
        let mut reached = self.program.walk(instruction, context, Context::after)?;
        for (_, context) in reached.iter_mut().filter(|(position, _)| position.is_none()) {
            context.connector = Connector::ThenAny;
        }
        reached.dedup();
        let mut seen = again.map_or(0, |step| 1_u128 << step);
        for (position, context) in &reached {
            let step = position.map(|position| self.step_at(position));
            let bit = 1 << step.unwrap_or(self.pattern.steps.len());
            let was_seen = seen & bit != 0;
            seen |= bit;
            if was_seen {
                self.graph.fault.get_or_insert(Fault::Ambiguous(step.unwrap_or(self.pattern.steps.len() - 1)));
            }
            if let (None, members @ 1..) = (step, context.banned_next | context.yielded) {
                self.graph.fault.get_or_insert(Fault::Unfollowed(members.trailing_zeros() as usize));
            }
        }
        Ok(reached)
    }

    fn add_starts(&mut self) -> Result<(), TooLarge> {
        let reached = self.follow(0, Context::joined_by(Connector::Then), None)?;
        if reached.iter().any(|(position, _)| position.is_none()) {
            self.graph.fault = Some(Fault::Empty);
        }
        let starts = Vec::from_iter(reached.into_iter().filter(|(position, _)| position.is_some()));
        self.graph.starts = starts.len();
        // Before the first event, a ban has nothing to count from, but a greedy step still has the first choice.
        let steps = self.pattern.steps.iter().filter(|step| step.binds());
        let binding = steps.fold(0, |set, step| set | 1 << step.members.start);
        let starts = Vec::from_iter(starts.into_iter().map(|(position, context)| {
            let yielded = (context.yielded | context.banned_next) & binding;
            (position, Context { yielded, ..Context::joined_by(Connector::ThenAny) })
        }));
        let indexes = Vec::from_iter(starts.iter().map(|&(position, context)| self.push(position, context, true)));
        indexes
            .into_iter()
            .zip(starts)
            .try_for_each(|(index, (position, context))| self.link(index, position, context, true))
    }

    fn transitions_of(&mut self, position: usize) -> Result<Transitions, TooLarge> {
        let (index, next) = self.program.positions[position];
        let (step, untils) = (&self.pattern.steps[index], self.pattern.untils(index));
        let mut transitions = Transitions::default();
        let joined_by = step.repeat.and_then(|repeat| repeat.joined_by).unwrap_or(step.connector);
        if step.all_of || step.repeat.is_some_and(|repeat| repeat.max.is_none_or(|max| max > 1)) {
            let context = Context { banned: untils, ..Context::joined_by(joined_by) };
            transitions.again = Some(self.state(Some(position), context, false)?);
        }
        let has_choice =
            transitions.again.is_some() && step.repeat.is_some_and(|repeat| repeat.max != Some(repeat.min));
        let mut onward = |context| {
            let mut states = Vec::new();
            for (target, context) in self.follow(next, context, has_choice.then_some(index))? {
                match target {
                    None if context.banned == 0 => transitions.accepts = true,
                    _ => states.push(self.state(target, context, false)?),
                }
            }
            Ok(states)
        };
        let context = Context { banned: untils, ..Context::joined_by(Connector::Then) };
        let greedy = context.after(greed(step.members.start, joined_by));
        let greedy = greedy.filter(|_| has_choice && step.repeat.is_some_and(|repeat| repeat.is_greedy));
        (transitions.onward, transitions.yielding) = (onward(context)?, greedy.map(onward).transpose()?);
        Ok(transitions)
    }

    /// Returns the index of this state, and adds the state if it is new.
    fn state(&mut self, position: Option<usize>, mut context: Context, is_start: bool) -> Result<usize, TooLarge> {
        // A run under `NEXT` passes over an event only if that is uncertain and did not happen, which breaks no ban.
        if context.connector == Connector::Next {
            context = Context { yielded: context.yielded | context.banned_next, ..Context::joined_by(Connector::Next) };
        }
        if let Some(&index) = self.known.get(&(position, context, is_start)) {
            return Ok(index);
        }
        if self.graph.states.len() == MAX_POSITIONS {
            return Err(TooLarge);
        }
        let index = self.push(position, context, is_start);
        self.link(index, position, context, is_start).map(|()| index)
    }

    fn push(&mut self, position: Option<usize>, context: Context, is_start: bool) -> usize {
        let step = position.map(|position| self.step_at(position));
        let left_to_others = context.banned_next | context.yielded;
        let can_end = !is_start && context.connector != Connector::Next;
        self.known.insert((position, context, is_start), self.graph.states.len());
        self.graph.states.push(Wait {
            step,
            position: position.unwrap_or_default(),
            connector: context.connector,
            forbidden: if can_end { context.banned | left_to_others } else { 0 },
            vetoed: left_to_others | step.map_or(0, |step| self.pattern.untils(step)),
            after_next: None,
            releases: Vec::new(),
        });
        self.graph.states.len() - 1
    }

    /// Adds the states that a run in this one can go to without binding an event.
    fn link(
        &mut self,
        index: usize,
        position: Option<usize>,
        context: Context,
        is_start: bool,
    ) -> Result<(), TooLarge> {
        if context.banned_next != 0 {
            self.graph.states[index].after_next =
                Some(self.state(position, Context { banned_next: 0, ..context }, false)?);
        }
        let pattern = self.pattern;
        for (step_index, step) in pattern.steps.iter().enumerate().filter(|(_, step)| step.binds()) {
            let (bit, untils) = (1 << step.members.start, pattern.untils(step_index));
            let is_yielded = (context.yielded | context.banned_next) & bit != 0;
            let released =
                Context { yielded: context.yielded & !bit, banned_next: context.banned_next & !bit, ..context };
            for until in (0..pattern.members.len()).filter(|until| is_yielded && untils >> until & 1 == 1) {
                let target = self.state(position, released, is_start)?;
                self.graph.states[index].releases.push((until, target));
            }
        }
        Ok(())
    }
}
