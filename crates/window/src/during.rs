//! A key's `DURING` windows, when so many are open that adding an event to each would cost too much.
//!
//! An instant's events go into one pane, and panes are cut where a window opens or closes. A window that closes reads the
//! panes from its first to the newest. Each pane keeps a summary of those that it was last read with, so a
//! close merges O(log n) summaries, amortised, in whatever order the windows end.

use std::collections::{BTreeMap, VecDeque, vec_deque};

use serde::{Deserialize, Serialize};

use crate::lane::{Closed, Opened};
use crate::panes::{Contents, Pane, Panes, Summary, Tallies, extend};

#[derive(Debug, Serialize, Deserialize)]
struct Sealed {
    pane: Pane,
    /// Of this pane and those that follow it, up to the one numbered `summary_end`.
    summary: Summary,
    summary_end: usize,
    /// How many open windows have it as their first.
    windows: usize,
}

impl Panes for vec_deque::Iter<'_, Sealed> {
    fn each(&self, visit: &mut dyn FnMut(&Pane)) {
        self.clone().for_each(|sealed| visit(&sealed.pane));
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SharedPanes {
    /// By end, and then in order of opening. Each has the number of its first pane, and no pane of its own.
    open: BTreeMap<(i64, u64), (Opened, usize)>,
    opened: u64,
    sealed: VecDeque<Sealed>,
    /// The number of the oldest sealed pane.
    first: usize,
    newest: Option<Pane>,
    /// How many open windows have `newest` as their first pane.
    windows_at_newest: usize,
    /// Of the sealed panes from `tallied_from` on. It moves to each closing window's first pane.
    tallies: Tallies,
    tallied_from: usize,
    /// Of the open windows and the sealed panes.
    held: usize,
}

impl SharedPanes {
    pub(crate) fn held(&self) -> usize {
        self.held + self.newest.as_ref().map_or(0, Pane::held)
    }

    pub(crate) fn next_end(&self) -> Option<i64> {
        self.open.first_key_value().map(|((end, _), _)| *end)
    }

    /// Takes the events of an instant once it is over, so that no sum depends on when in it a window opened.
    pub(crate) fn add(&mut self, pane: &Pane) {
        extend(&mut self.newest, pane);
    }

    pub(crate) fn open(&mut self, window: Opened) {
        self.seal();
        self.held += 1;
        self.windows_at_newest += 1;
        self.opened += 1;
        self.open.insert((window.end, self.opened), (window, self.sealed_end()));
    }

    /// Closes the windows whose last instant is `due` or earlier.
    pub(crate) fn expire(&mut self, due: i64, close: &mut dyn FnMut(Closed<'_>)) {
        while let Some(entry) = self.open.first_entry().filter(|entry| entry.key().0 - 1 <= due) {
            let (window, from) = entry.remove();
            self.seal();
            self.held -= 1;
            match self.sealed.get_mut(from - self.first) {
                Some(sealed) => sealed.windows -= 1,
                None => self.windows_at_newest -= 1,
            }
            if from < self.sealed_end() {
                self.close(&window, from, close);
            }
            self.drop_unread();
        }
    }

    fn sealed_end(&self) -> usize {
        self.first + self.sealed.len()
    }

    fn seal(&mut self) {
        let Some(pane) = self.newest.take() else { return };
        self.held += pane.held();
        self.tallies.add(&pane);
        let summary = Summary::of(&pane);
        let summary_end = self.sealed_end() + 1;
        let windows = std::mem::take(&mut self.windows_at_newest);
        self.sealed.push_back(Sealed { pane, summary, summary_end, windows });
    }

    fn close(&mut self, window: &Opened, from: usize, close: &mut dyn FnMut(Closed<'_>)) {
        let summary = self.summary_from(from);
        self.tally_from(from);
        let panes = self.sealed.range(from - self.first..);
        close(window.closed(Contents { summary, tallies: &self.tallies, panes: &panes }));
    }

    /// Of the sealed panes from this one on. Each summary that it reads is extended to the newest of them.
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

    fn tally_from(&mut self, from: usize) {
        // Panes with nothing to tally need not be gone through.
        if self.tallies.is_unused() {
            return;
        }
        for number in from..self.tallied_from {
            self.tallies.add(&self.sealed[number - self.first].pane);
        }
        for number in self.tallied_from..from {
            self.tallies.remove(&self.sealed[number - self.first].pane);
        }
        self.tallied_from = from;
    }

    fn drop_unread(&mut self) {
        while let Some(oldest) = self.sealed.front().filter(|oldest| oldest.windows == 0) {
            self.held -= oldest.pane.held();
            if self.tallied_from == self.first {
                self.tallies.remove(&oldest.pane);
                self.tallied_from += 1;
            }
            self.sealed.pop_front();
            self.first += 1;
        }
    }
}
