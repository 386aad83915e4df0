//! Says which runs are due. Most runs end early, so a timer that is stopped stays in the agenda, and the next run
//! takes it over if it will ring soon enough. A run that follows its parent then costs the agenda nothing.

use surmise_event::Timestamp;

use crate::agenda::Agenda;
use crate::runs::RunKey;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerKey(u32);

struct Timer {
    run: Option<RunKey>,
    deadline: Timestamp,
    /// When its entry in the agenda comes up. Any other entry for it is void.
    rings_at: Timestamp,
}

#[derive(Default)]
pub(crate) struct Deadlines {
    timers: Vec<Timer>,
    stopped: Vec<TimerKey>,
    agenda: Agenda<TimerKey>,
}

impl Deadlines {
    #[inline]
    pub(crate) fn start(&mut self, run: RunKey, deadline: Timestamp) -> TimerKey {
        let key = self.stopped.pop().unwrap_or_else(|| {
            self.timers.push(Timer { run: None, deadline, rings_at: Timestamp::END });
            TimerKey(self.timers.len() as u32 - 1)
        });
        let timer = &mut self.timers[key.0 as usize];
        timer.run = Some(run);
        timer.deadline = deadline;
        if deadline < timer.rings_at {
            timer.rings_at = deadline;
            self.agenda.push(deadline, key);
            if self.agenda.len() > 2 * self.timers.len() + 256 {
                self.agenda = Agenda::default();
                let live = (0..).map(TimerKey).zip(&self.timers).filter(|(_, timer)| timer.rings_at < Timestamp::END);
                live.for_each(|(key, timer)| self.agenda.push(timer.rings_at, key));
            }
        }
        key
    }

    #[inline]
    pub(crate) fn put_off(&mut self, key: TimerKey, deadline: Timestamp) {
        self.timers[key.0 as usize].deadline = deadline;
    }

    #[inline]
    pub(crate) fn stop(&mut self, key: TimerKey) {
        self.timers[key.0 as usize].run = None;
        self.stopped.push(key);
    }

    /// No run's deadline is earlier.
    #[inline]
    pub(crate) fn next(&self) -> Timestamp {
        self.agenda.earliest()
    }

    /// Most of the runs that are due before this time.
    #[inline]
    pub(crate) fn due_before(&self, limit: Timestamp) -> impl Iterator<Item = RunKey> {
        let timers = self.agenda.before(limit).map(|key| &self.timers[key.0 as usize]);
        timers.filter_map(move |timer| timer.run.filter(|_| timer.deadline < limit))
    }

    /// A run whose deadline is `now`, which must be the next. Its timer is then to be stopped.
    #[inline]
    pub(crate) fn take_due(&mut self, now: Timestamp) -> Option<RunKey> {
        while self.next() == now {
            let key = self.agenda.pop()?;
            let timer = &mut self.timers[key.0 as usize];
            if timer.rings_at != now {
                continue;
            }
            timer.rings_at = Timestamp::END;
            match timer.run {
                Some(_) if timer.deadline > now => {
                    timer.rings_at = timer.deadline;
                    self.agenda.push(timer.deadline, key);
                }
                Some(run) => return Some(run),
                None => {}
            }
        }
        None
    }
}
