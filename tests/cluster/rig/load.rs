//! Publishes about a thousand events a second in the background, for as long as a test needs.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use surmise_event::Timestamp;

use super::feed::{BATCH, BATCH_SPAN};
use super::{Cluster, Event, Feed};

const BATCH_INTERVAL: Duration = Duration::from_millis(40);
/// The minimum number of events, which gives every statement rows however quickly the test is done.
const MIN_EVENTS: usize = 4_000;

/// A thread that publishes a feed until `finish` is called.
pub(crate) struct Load {
    /// Kafka has acknowledged every event before this time.
    acknowledged: Arc<Mutex<Timestamp>>,
    /// The thread ends when this sender is dropped.
    running: Sender<()>,
    thread: JoinHandle<Vec<Event>>,
}

impl Load {
    pub(crate) fn start(cluster: &Cluster, mut feed: Feed) -> Self {
        let publisher = cluster.publisher(&[]);
        let (running, ended) = mpsc::channel();
        let acknowledged = Arc::new(Mutex::new(feed.time()));
        let progress = acknowledged.clone();
        let enough = feed.events.len() + MIN_EVENTS;
        let thread = thread::spawn(move || {
            while ended.recv_timeout(BATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) || feed.events.len() < enough {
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

    /// Stops publishing, sends the closing events, and returns all the feed's events.
    pub(crate) fn finish(self) -> Vec<Event> {
        drop(self.running);
        self.thread.join().unwrap()
    }
}
