//! Publishes about a thousand events a second, for as long as a test needs.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use surmise_event::Timestamp;

use super::feed::{BATCH, BATCH_SPAN};
use super::{Cluster, Event, Feed};

const PAUSE: Duration = Duration::from_millis(40);
/// Enough to give every statement rows, however quickly the test is done.
const FEWEST_EVENTS: usize = 4_000;

pub(crate) struct Load {
    acknowledged: Arc<Mutex<Timestamp>>,
    /// The load ends when this is dropped.
    running: Sender<()>,
    thread: JoinHandle<Vec<Event>>,
}

impl Load {
    pub(crate) fn start(cluster: &Cluster, mut feed: Feed) -> Self {
        let (publisher, (running, ended)) = (cluster.publisher(&[]), mpsc::channel());
        let acknowledged = Arc::new(Mutex::new(feed.time()));
        let (progress, enough) = (acknowledged.clone(), feed.events.len() + FEWEST_EVENTS);
        let thread = thread::spawn(move || {
            while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) || feed.events.len() < enough {
                publisher.publish(&feed.take(BATCH));
                *progress.lock().unwrap() = feed.time();
            }
            publisher.close(&feed);
            feed.events
        });
        Self { acknowledged, running, thread }
    }

    /// Kafka has every event before this time.
    pub(crate) fn acknowledged_until(&self) -> Timestamp {
        *self.acknowledged.lock().unwrap()
    }

    /// No event from this time on has been sent yet.
    pub(crate) fn unsent_from(&self) -> Timestamp {
        self.acknowledged_until().plus(BATCH_SPAN)
    }

    /// Closes the feed, and returns all of its events.
    pub(crate) fn finish(self) -> Vec<Event> {
        drop(self.running);
        self.thread.join().unwrap()
    }
}
