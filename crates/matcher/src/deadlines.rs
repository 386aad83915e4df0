//! Keeps a timer for each run's deadline, and says which runs are due.
//!
//! Most runs end early. So a stopped timer's entry stays in the timer queue, and the next run reuses the timer. If that
//! entry is no later than the new deadline, the queue is not touched until the entry comes up and is pushed again.

use surmise_event::Timestamp;

use crate::runs::RunKey;
use crate::timer_queue::TimerQueue;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerKey(u32);

impl TimerKey {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

struct Timer {
    /// `None` while the timer is stopped.
    run: Option<RunKey>,
    deadline: Timestamp,
    /// The time of the timer's current entry in the queue, or `Timestamp::END` if it has none. Any other entry is
    /// stale.
    queued_at: Timestamp,
}

/// The timers of all runs. A run calls `start` when it is indexed, and `stop` when it is removed.
#[derive(Default)]
pub(crate) struct Deadlines {
    timers: Vec<Timer>,
    /// The timers that are free for reuse.
    stopped: Vec<TimerKey>,
    queue: TimerQueue<TimerKey>,
}

impl Deadlines {
    #[inline]
    pub(crate) fn start(&mut self, run: RunKey, deadline: Timestamp) -> TimerKey {
        let key = self.stopped.pop().unwrap_or_else(|| {
            self.timers.push(Timer { run: None, deadline, queued_at: Timestamp::END });
            TimerKey(self.timers.len() as u32 - 1)
        });
        let timer = &mut self.timers[key.0 as usize];
        timer.run = Some(run);
        timer.deadline = deadline;
        if deadline < timer.queued_at {
            timer.queued_at = deadline;
            self.queue.push(deadline, key);
            if self.queue.len() > 2 * self.timers.len() + 256 {
                self.drop_stale_entries();
            }
        }
        key
    }

    /// Rebuilds the queue with only each timer's current entry.
    fn drop_stale_entries(&mut self) {
        self.queue = TimerQueue::default();
        for (key, timer) in (0..).map(TimerKey).zip(&self.timers) {
            if timer.queued_at < Timestamp::END {
                self.queue.push(timer.queued_at, key);
            }
        }
    }

    /// Moves a deadline later. The queue learns of it when the old entry comes up.
    #[inline]
    pub(crate) fn postpone(&mut self, key: TimerKey, deadline: Timestamp) {
        self.timers[key.0 as usize].deadline = deadline;
    }

    #[inline]
    pub(crate) fn stop(&mut self, key: TimerKey) {
        self.timers[key.0 as usize].run = None;
        self.stopped.push(key);
    }

    /// How many timers there are, running or not.
    pub(crate) fn len(&self) -> usize {
        self.timers.len()
    }

    /// The run of the timer with this index.
    pub(crate) fn run_at(&self, index: usize) -> Option<RunKey> {
        self.timers[index].run
    }

    /// A time that no run's deadline is before.
    #[inline]
    pub(crate) fn next(&self) -> Timestamp {
        self.queue.earliest()
    }

    /// Most of the runs that are due before `limit`, for prefetching.
    #[inline]
    pub(crate) fn due_before(&self, limit: Timestamp) -> impl Iterator<Item = RunKey> {
        let timers = self.queue.before(limit).map(|key| &self.timers[key.0 as usize]);
        timers.filter_map(move |timer| timer.run.filter(|_| timer.deadline < limit))
    }

    /// Takes a run whose deadline is `now`, which must be the time that `next` gave. The caller then stops its timer.
    #[inline]
    pub(crate) fn take_due(&mut self, now: Timestamp) -> Option<RunKey> {
        while self.next() == now {
            let key = self.queue.pop()?;
            let timer = &mut self.timers[key.0 as usize];
            if timer.queued_at != now {
                continue;
            }
            timer.queued_at = Timestamp::END;
            match timer.run {
                Some(_) if timer.deadline > now => {
                    timer.queued_at = timer.deadline;
                    self.queue.push(timer.deadline, key);
                }
                Some(run) => return Some(run),
                None => {}
            }
        }
        None
    }
}
