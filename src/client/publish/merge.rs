//! Reads the files of several streams at once, and merges their events by time.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread::JoinHandle;

use surmise_event::Schema;

use super::files::{self, InputItem};

const READ_AHEAD_RECORDS: usize = 1_024;

/// The files of one stream, which a thread of its own reads.
struct Input {
    items: Receiver<InputItem>,
    next: Option<InputItem>,
    is_live: bool,
    /// `None` once the files have ended.
    reader: Option<JoinHandle<anyhow::Result<()>>>,
}

pub(super) enum Merged {
    /// An item of the input with this index.
    Item(usize, InputItem),
    /// A live input has nothing yet, so the next call may block for long.
    Pause,
    End,
}

#[derive(Default)]
pub(super) struct Merger {
    inputs: Vec<Input>,
    has_paused: bool,
}

impl Merger {
    pub(super) fn add(&mut self, paths: Vec<PathBuf>, schema: Arc<Schema>) {
        let (sender, items) = mpsc::sync_channel(READ_AHEAD_RECORDS);
        let is_live = paths.iter().any(|path| files::is_live(path));
        let reader = std::thread::spawn(move || files::read(&paths, &schema, &mut |item| sender.send(item).is_ok()));
        self.inputs.push(Input { items, next: None, is_live, reader: Some(reader) });
    }

    /// Fails as soon as an input does, since time would move on without the rest of it.
    pub(super) fn next(&mut self) -> anyhow::Result<Merged> {
        let may_block = std::mem::take(&mut self.has_paused);
        for input in self.inputs.iter_mut().filter(|input| input.next.is_none() && input.reader.is_some()) {
            input.next = match input.items.try_recv() {
                Err(TryRecvError::Empty) if input.is_live && !may_block => {
                    self.has_paused = true;
                    return Ok(Merged::Pause);
                }
                item => item.or_else(|_| input.items.recv()).ok(),
            };
            if let Some(reader) = input.reader.take_if(|_| input.next.is_none()) {
                reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
        }
        let waiting = self.inputs.iter_mut().enumerate().filter(|(_, input)| input.next.is_some());
        let first = waiting.min_by_key(|(_, input)| input.next.as_ref().and_then(InputItem::time));
        Ok(first.and_then(|(index, input)| Some(Merged::Item(index, input.next.take()?))).unwrap_or(Merged::End))
    }
}
