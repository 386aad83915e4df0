//! Keeps the board as the positions topic has it, on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::Message;

use super::brokers::{Brokers, Place};
use super::client::spawn;
use super::feed::KafkaReader;
use super::layout::{Layout, position_of};
use crate::bell::Sleeper;
use crate::{At, Board, LogError};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Follower {
    pub(super) board: Board,
    /// By partition: the offset before which all is on the board.
    reached: Mutex<Vec<u64>>,
    moved: Condvar,
    pub(super) fault: Mutex<Option<String>>,
}

impl Follower {
    pub(super) fn start(brokers: &Arc<Brokers>, layout: &Arc<Layout>) -> Result<Arc<Self>, LogError> {
        let reached = Mutex::new(brokers.offsets(&layout.all_positions(), At::Start)?);
        let follower = Arc::new(Self { reached, ..Self::default() });
        let (own, brokers, layout) = (follower.clone(), brokers.clone(), layout.clone());
        spawn("kafka-board", move || {
            while let Err(error) = own.follow(&brokers, &layout) {
                tracing::error!(%error, "cannot read the positions");
                *own.fault.lock() = Some(format!("cannot read the positions: {error}"));
                std::thread::sleep(Duration::from_secs(1));
            }
        })?;
        Ok(follower)
    }

    fn follow(&self, brokers: &Arc<Brokers>, layout: &Arc<Layout>) -> Result<(), LogError> {
        let sleeper = Arc::new(Sleeper::default());
        let (mut reader, reached) = (KafkaReader::new(brokers, layout, sleeper.waker()), self.reached.lock().clone());
        let feeds = layout.all_positions().into_iter().zip(reached).map(|(place, from)| reader.follow(place, from));
        let mut feeds = feeds.collect::<Result<Vec<_>, _>>()?;
        while !brokers.is_closed() {
            for feed in &mut feeds {
                feed.drain(|message| {
                    message
                        .key()
                        .and_then(position_of)
                        .into_iter()
                        .for_each(|at| self.board.set(at, message.payload()));
                    true
                })?;
            }
            let reached: Vec<_> = feeds.iter().map(|feed| feed.next).collect();
            if std::mem::replace(&mut *self.reached.lock(), reached.clone()) != reached {
                *self.fault.lock() = None;
                self.moved.notify_all();
            }
            sleeper.sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// Returns once these partitions are on the board, as far as they now reach.
    pub(super) fn catch_up(&self, brokers: &Brokers, places: &[Place], at: At) -> Result<(), LogError> {
        let ends = brokers.offsets(places, at)?;
        let behind =
            |reached: &[u64]| places.iter().zip(&ends).find(|((_, index), end)| reached[*index as usize] < **end);
        let mut reached = self.reached.lock();
        self.moved.wait_while_for(&mut reached, |reached| behind(reached).is_some(), PATIENCE);
        behind(&reached).map_or(Ok(()), |((topic, partition), _)| {
            let cause =
                format!("partition {partition} of {topic} cannot be read to its end; a transaction may hang there");
            Err(LogError::Unavailable(cause))
        })
    }
}
