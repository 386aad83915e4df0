//! One step of a model: weigh the evidence, infer, learn and predict.
//!
//! Under `EACH`, the members are independent given the **interface**, the outer variables that they depend on. So each
//! member's evidence is first summed into a likelihood over the interface, and the outer circuit takes their product.
//! A member's posterior then follows from the interface's, with the member's own likelihood divided out again.

use std::cmp::Ordering;

use surmise_event::{Event, Value};
use surmise_lang::plan::Model;

use crate::evidence::{self, LeftOut, Omission};
use crate::key_state::{KeyState, MemberState, MemberValues, More, PastStep, units};
use crate::layout::{Layout, Owner};
use crate::means::Means;
use crate::network::{Network, Role};
use crate::rows::Rows;
use crate::wide_float::{WideFloat, copy_few};

/// What one step has seen.
pub(crate) struct Step<'a> {
    /// One for each observed outer variable.
    pub(crate) values: &'a [Value],
    /// The key's latest event.
    pub(crate) latest: &'a Event,
    /// The step's members, in ascending order.
    pub(crate) members: &'a [(Value, MemberValues)],
}

/// A compiled model, with the memory that its steps work in.
#[derive(Debug)]
pub(crate) struct Inference {
    pub(crate) layout: Layout,
    pub(crate) initial_key: Box<[WideFloat]>,
    initial_member: MemberState,
    pub(crate) outer: Network,
    pub(crate) inner: Option<Network>,
    hindsight: Option<Network>,
    /// The inner circuit's inputs for each member, with the member's likelihood in place of the prior.
    member_inputs: Vec<WideFloat>,
    /// What the last step did without.
    pub(crate) left_out: Vec<LeftOut>,
}

impl Inference {
    pub(crate) fn of(model: &Model) -> Self {
        let layout = Layout::of(model);
        let network = |role| Network::of(model, &layout, role);
        Self {
            initial_key: layout.initial(model, Owner::Key),
            initial_member: MemberState { counts: layout.initial(model, Owner::Member), means: Vec::new() },
            outer: network(Role::Outer),
            inner: model.each.is_some().then(|| network(Role::Inner)),
            hindsight: (model.prediction.lag > 0).then(|| network(Role::Hindsight)),
            member_inputs: Vec::new(),
            left_out: Vec::new(),
            layout,
        }
    }

    /// Takes the step for a key, and gives its rows.
    #[inline]
    pub(crate) fn step(&mut self, step: &Step<'_>, key: &mut KeyState, shared: &mut [WideFloat], rows: &mut Rows<'_>) {
        let model = rows.context.model;
        let is_possible = self.infer(model, step, key, shared);
        (key.steps, key.time) = (key.steps + 1, rows.time);
        self.left_out.iter().for_each(|left_out| key.more().count(left_out, rows.time));
        if self.hindsight.is_some() {
            self.remember(model, step, key, rows);
        }
        self.learn_outer(model, step, is_possible, key, shared, rows.probability);
        if self.inner.is_some() {
            self.learn_members(step, is_possible, key.more(), shared, rows);
        }
        if model.prediction.horizon > 0 {
            self.look_ahead(step, key, shared, rows);
        }
        if let Some(target) = self.outer.targets.first().cloned() {
            match &key.more {
                _ if self.hindsight.is_some() => _ = self.outer.posterior(target.clone()),
                Some(more) => rows.emit(&mut self.outer, step.latest, &more.means, None, &self.left_out),
                None => rows.emit(&mut self.outer, step.latest, &[], None, &self.left_out),
            }
            copy_few(&mut key.numbers[self.layout.distribution.clone()], self.outer.numbers(target));
        }
        if self.hindsight.is_some() {
            self.look_back(key.more(), rows);
        }
    }

    /// Runs the outer circuit with all the evidence. If that is impossible, runs it with none, and returns false.
    #[inline]
    fn infer(&mut self, model: &Model, step: &Step<'_>, key: &KeyState, shared: &[WideFloat]) -> bool {
        self.left_out.clear();
        copy_few(self.outer.numbers(self.outer.prior.clone()), &key.numbers[self.layout.belief.clone()]);
        self.outer.load_tables(&key.numbers, shared);
        self.outer.observe(model, &Value::Null, step.values, &mut self.left_out);
        let is_possible = self.weigh_members(model, step, key, shared) && self.outer.run();
        if !is_possible {
            self.drop_evidence(model, step);
        }
        is_possible
    }

    /// Gives the outer circuit the likelihood of the members' evidence. Returns whether each member's is possible.
    #[inline]
    fn weigh_members(&mut self, model: &Model, step: &Step<'_>, key: &KeyState, shared: &[WideFloat]) -> bool {
        let Some(inner) = &mut self.inner else { return true };
        let product = self.outer.numbers(self.outer.members.clone());
        product.fill(WideFloat::ONE);
        self.member_inputs.clear();
        let mut is_possible = true;
        for (member, MemberValues { values, .. }) in step.members {
            let state = key.more.as_ref().and_then(|more| more.members.get(member));
            inner.numbers(inner.prior.clone()).fill(WideFloat::ONE);
            inner.load_tables(&state.unwrap_or(&self.initial_member).counts, shared);
            inner.observe(model, member, values, &mut self.left_out);
            is_possible &= inner.run();
            inner.circuit.numbers.copy_within(inner.carried.clone(), inner.prior.start);
            for (product, &likelihood) in product.iter_mut().zip(&*inner.numbers(inner.prior.clone())) {
                *product = *product * likelihood;
            }
            self.member_inputs.extend_from_slice(inner.inputs());
        }
        is_possible
    }

    #[cold]
    fn drop_evidence(&mut self, model: &Model, step: &Step<'_>) {
        let outer = [(&self.outer, &Value::Null, step.values)].into_iter();
        let members =
            self.inner.iter().flat_map(|inner| step.members.iter().map(move |it| (inner, &it.0, &it.1.values[..])));
        for (network, member, values) in outer.chain(members) {
            for (variable, value) in network.observed.iter().copied().zip(values) {
                if evidence::state_of(&model.variables[variable], value).is_some() {
                    let (member, value) = (member.clone(), value.clone());
                    self.left_out.push(LeftOut { variable, member, value, cause: Omission::Impossible });
                }
            }
        }
        let by_member = |a: &LeftOut, b: &LeftOut| a.member.compare(&b.member).unwrap_or(Ordering::Equal);
        self.left_out.sort_by(|a, b| b.member.is_null().cmp(&a.member.is_null()).then_with(|| by_member(a, b)));
        if let Some(inner) = &mut self.inner {
            for inputs in self.member_inputs.chunks_exact_mut(inner.inputs().len()) {
                inputs[..inner.evidence.end].fill(WideFloat::ONE);
            }
        }
        self.outer.drop_evidence();
        self.outer.run();
    }

    /// Blends the posterior into the belief, the counts and the means, weighted by the probability of the event.
    #[inline]
    fn learn_outer(
        &mut self,
        model: &Model,
        step: &Step<'_>,
        is_possible: bool,
        key: &mut KeyState,
        shared: &mut [WideFloat],
        probability: f64,
    ) {
        let (happened, absent) = (WideFloat::from(probability), WideFloat::from(1.0 - probability));
        let posterior = self.outer.posterior(self.outer.carried.clone());
        for (belief, &chance) in key.numbers[self.layout.belief.clone()].iter_mut().zip(posterior) {
            *belief = absent * *belief + happened * chance;
        }
        self.outer.decay(Owner::Key, &mut key.numbers);
        self.outer.decay(Owner::Shared, shared);
        self.outer.count(happened, &mut key.numbers, shared);
        if model.prediction.is_of_values && !model.target().is_inner && is_possible {
            add_values(model, &mut self.outer, step.values, probability, &mut key.more().means);
        }
    }

    /// Takes each member's posterior into its counts and means. It gives the rows of an inner target of this step.
    fn learn_members(
        &mut self,
        step: &Step<'_>,
        is_possible: bool,
        more: &mut More,
        shared: &mut [WideFloat],
        rows: &mut Rows<'_>,
    ) {
        let model = rows.context.model;
        let Some(inner) = self.inner.as_mut().filter(|inner| inner.learns() || model.target().is_inner) else { return };
        let has_means = model.prediction.is_of_values && model.target().is_inner;
        let gives_rows = model.target().is_inner && model.prediction.horizon + model.prediction.lag == 0;
        let interface = self.outer.posterior(self.outer.interface.clone());
        inner.decay(Owner::Shared, shared);
        let all_inputs = self.member_inputs.chunks_exact(inner.inputs().len());
        for ((member, MemberValues { values, latest }), inputs) in step.members.iter().zip(all_inputs) {
            infer_member(inner, inputs, interface);
            let state = match self.initial_member.counts.len() {
                0 if !has_means => &mut self.initial_member,
                counts => more.members.entry(member.clone()).or_insert_with(|| {
                    more.size += units(counts) + usize::from(has_means);
                    self.initial_member.clone()
                }),
            };
            inner.decay(Owner::Member, &mut state.counts);
            inner.count(WideFloat::ONE, &mut state.counts, shared);
            if has_means && is_possible {
                add_values(model, inner, values, 1.0, &mut state.means);
            }
            if gives_rows {
                rows.emit_for_member(inner, latest, &state.means, None, &self.left_out);
            }
        }
    }

    /// Takes the steps of `NEXT`, which have no evidence and change no state. It gives the rows of an inner target.
    fn look_ahead(&mut self, step: &Step<'_>, key: &KeyState, shared: &[WideFloat], rows: &mut Rows<'_>) {
        let (model, outer) = (rows.context.model, &mut self.outer);
        outer.numbers(outer.prior.clone()).copy_from_slice(&key.numbers[self.layout.belief.clone()]);
        outer.load_tables(&key.numbers, shared);
        outer.drop_evidence();
        outer.run();
        for _ in 1..model.prediction.horizon {
            outer.posterior(outer.carried.clone());
            outer.circuit.numbers.copy_within(outer.carried.clone(), outer.prior.start);
            outer.run();
        }
        let Some(inner) = self.inner.as_mut().filter(|_| model.target().is_inner) else { return };
        inner.numbers(inner.prior.clone()).copy_from_slice(outer.posterior(outer.interface.clone()));
        inner.drop_evidence();
        for (member, MemberValues { latest, .. }) in step.members {
            let state = key.more.as_ref().and_then(|more| more.members.get(member)).unwrap_or(&self.initial_member);
            inner.load_tables(&state.counts, shared);
            inner.run();
            rows.emit_for_member(inner, latest, &state.means, None, &self.left_out);
        }
    }

    /// Keeps the step's inputs, until `AFTER` has seen enough later ones.
    fn remember(&mut self, model: &Model, step: &Step<'_>, key: &mut KeyState, rows: &Rows<'_>) {
        let (events, member_inputs) = match model.target().is_inner {
            true => (step.members.iter().map(|(_, it)| it.latest.clone()).collect(), self.member_inputs[..].into()),
            false => (vec![step.latest.clone()], Box::default()),
        };
        let (inputs, left_out) = (Box::from(&*self.outer.inputs()), self.left_out.clone());
        let past = PastStep { time: rows.time, inputs, events, member_inputs, left_out };
        key.more().size += past.size();
        key.more().past.push_back(past);
    }

    /// Gives the rows of the oldest step that is kept, if it now has all the later ones that it waits for.
    fn look_back(&mut self, more: &mut More, rows: &mut Rows<'_>) {
        let model = rows.context.model;
        let Some(network) = self.hindsight.as_mut().filter(|_| more.past.len() > model.prediction.lag) else { return };
        let Some(oldest) = more.past.pop_front() else { return };
        more.size -= oldest.size();
        network.numbers(network.later.clone()).fill(WideFloat::ONE);
        for later in more.past.iter().rev() {
            network.inputs().copy_from_slice(&later.inputs);
            network.numbers(network.prior.clone()).fill(WideFloat::ONE);
            network.run();
            network.posterior(network.carried.clone());
            network.circuit.numbers.copy_within(network.carried.clone(), network.later.start);
        }
        network.inputs().copy_from_slice(&oldest.inputs);
        network.run();
        let Some(inner) = self.inner.as_mut().filter(|_| model.target().is_inner) else {
            return rows.emit(network, &oldest.events[0], &[], Some(oldest.time), &oldest.left_out);
        };
        let interface = network.posterior(network.interface.clone());
        for (event, inputs) in oldest.events.iter().zip(oldest.member_inputs.chunks_exact(inner.inputs().len())) {
            infer_member(inner, inputs, interface);
            rows.emit_for_member(inner, event, &[], Some(oldest.time), &oldest.left_out);
        }
    }
}

/// Runs the inner circuit for a member's posterior. `inputs` have the member's likelihood in place of the prior.
fn infer_member(inner: &mut Network, inputs: &[WideFloat], interface: &[WideFloat]) {
    inner.inputs().copy_from_slice(inputs);
    for (prior, &posterior) in inner.numbers(inner.prior.clone()).iter_mut().zip(interface) {
        *prior = posterior / *prior;
    }
    inner.run();
}

/// Adds to the means of each `VALUE OF` variable its value, if that was evidence.
fn add_values(model: &Model, network: &mut Network, values: &[Value], probability: f64, means: &mut Vec<Means>) {
    means.resize(model.prediction.variables.len(), Means::default());
    for (index, (means, variable)) in means.iter_mut().zip(&model.prediction.variables).enumerate() {
        let value = network.observed.binary_search(variable).map_or(&Value::Null, |position| &values[position]);
        if let Some(number) =
            value.as_f64().filter(|_| evidence::state_of(&model.variables[*variable], value).is_some())
        {
            means.add(number, network.posterior(network.targets[index].clone()), probability);
        }
    }
}
