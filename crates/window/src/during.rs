//! Holds a key's `DURING` windows when so many are open that adding each event to all of them would cost too much.
//!
//! The windows share one sequence of panes, and a new pane begins wherever a window opens or closes. A window that
//! closes reads the panes from its first to the newest. Each pane caches a summary of itself and some of the panes
//! after it. Closing a window extends each summary that it reads to the newest pane, like path compression in
//! union-find, so it merges O(log n) summaries, amortised, in whatever order the windows end.

use std::collections::{BTreeMap, VecDeque, vec_deque};

use serde::{Deserialize, Serialize};

use crate::key_state::{ClosedWindow, OpenWindow};
use crate::panes::{Pane, PaneSequence, Summary, ValueCounts, WindowContents, extend_pane};

/// A pane that takes no more events. Panes are numbered in the order in which they are sealed.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct SealedPane {
    pane: Pane,
    /// The summary of this pane and those after it, up to but not including the pane numbered `summary_end`.
    summary: Summary,
    summary_end: usize,
    /// How many open windows begin with this pane.
    windows: usize,
}

impl PaneSequence for vec_deque::Iter<'_, SealedPane> {
    fn for_each_pane(&self, visit: &mut dyn FnMut(&Pane)) {
        for sealed in self.clone() {
            visit(&sealed.pane);
        }
    }
}

/// The open windows of one key, and the panes that they share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SharedPanes {
    /// Each open window with the number of its first pane, keyed by its end and then its order of opening.
    open: BTreeMap<(i64, u64), (OpenWindow, usize)>,
    windows_opened: u64,
    sealed: VecDeque<SealedPane>,
    /// The number of the oldest sealed pane.
    first: usize,
    /// The pane that is still taking events.
    newest: Option<Pane>,
    /// How many open windows have `newest` as their first pane.
    windows_at_newest: usize,
    /// The values of the sealed panes from number `counted_from` on.
    value_counts: ValueCounts,
    /// Moves to the first pane of each window that closes.
    counted_from: usize,
    /// The state size of the open windows and the sealed panes.
    state_size: usize,
}

impl SharedPanes {
    pub(crate) fn state_size(&self) -> usize {
        self.state_size + self.newest.as_ref().map_or(0, Pane::state_size)
    }

    pub(crate) fn next_end(&self) -> Option<i64> {
        self.open.first_key_value().map(|((end, _), _)| *end)
    }

    /// Adds all the events of one instant. The caller waits until the instant is over, so that no sum depends on which
    /// of its events came before a window opened.
    pub(crate) fn add(&mut self, pane: &Pane) {
        extend_pane(&mut self.newest, pane);
    }

    pub(crate) fn open(&mut self, window: OpenWindow) {
        self.seal();
        self.state_size += 1;
        self.windows_at_newest += 1;
        self.windows_opened += 1;
        self.open.insert((window.end, self.windows_opened), (window, self.sealed_end()));
    }

    /// Closes the windows whose last instant is `due` or earlier.
    pub(crate) fn expire(&mut self, due: i64, close: &mut dyn FnMut(ClosedWindow<'_>)) {
        while let Some(entry) = self.open.first_entry().filter(|entry| entry.key().0 - 1 <= due) {
            let (window, from) = entry.remove();
            self.seal();
            self.state_size -= 1;
            match self.sealed.get_mut(from - self.first) {
                Some(sealed) => sealed.windows -= 1,
                None => self.windows_at_newest -= 1,
            }
            if from < self.sealed_end() {
                self.close(&window, from, close);
            }
            self.drop_unneeded();
        }
    }

    /// The number that the next sealed pane gets.
    fn sealed_end(&self) -> usize {
        self.first + self.sealed.len()
    }

    fn seal(&mut self) {
        let Some(pane) = self.newest.take() else { return };
        self.state_size += pane.state_size();
        self.value_counts.add(&pane);
        let summary = Summary::of(&pane);
        let summary_end = self.sealed_end() + 1;
        let windows = std::mem::take(&mut self.windows_at_newest);
        self.sealed.push_back(SealedPane { pane, summary, summary_end, windows });
    }

    /// Reports a window whose first pane has the number `from`.
    fn close(&mut self, window: &OpenWindow, from: usize, close: &mut dyn FnMut(ClosedWindow<'_>)) {
        let summary = self.summary_from(from);
        self.count_values_from(from);
        let panes = self.sealed.range(from - self.first..);
        close(window.closed(WindowContents { summary, value_counts: &self.value_counts, panes: &panes }));
    }

    /// The summary of the sealed panes from number `from` on. Each cached summary that it reads is extended to the end.
    fn summary_from(&mut self, from: usize) -> Summary {
        let end = self.sealed_end();
        let next = |&number: &usize| Some(self.sealed.get(number - self.first)?.summary_end);
        let numbers: Vec<_> = std::iter::successors(Some(from), next).take_while(|&number| number < end).collect();
        let mut later = Summary::default();
        for number in numbers.into_iter().rev() {
            let sealed = &mut self.sealed[number - self.first];
            sealed.summary.append(&later);
            sealed.summary_end = end;
            later.clone_from(&sealed.summary);
        }
        later
    }

    /// Adds or removes panes' values until `value_counts` covers the sealed panes from number `from` on.
    fn count_values_from(&mut self, from: usize) {
        // Without a `COUNT(DISTINCT)` or a `PERCENTILE`, the panes need not be visited.
        if self.value_counts.is_unused() {
            return;
        }
        for number in from..self.counted_from {
            self.value_counts.add(&self.sealed[number - self.first].pane);
        }
        for number in self.counted_from..from {
            self.value_counts.remove(&self.sealed[number - self.first].pane);
        }
        self.counted_from = from;
    }

    /// Drops the panes that are before every open window.
    fn drop_unneeded(&mut self) {
        while let Some(oldest) = self.sealed.front().filter(|oldest| oldest.windows == 0) {
            self.state_size -= oldest.pane.state_size();
            if self.counted_from == self.first {
                self.value_counts.remove(&oldest.pane);
                self.counted_from += 1;
            }
            self.sealed.pop_front();
            self.first += 1;
        }
    }
}
