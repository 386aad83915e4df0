//! One column's texts from a batch of events, end to end in one buffer. So a search runs once for the batch, with its
//! tables in the processor's cache, and no short text pays for starting one.

use memchr::memmem::Finder;
use surmise_lang::expr::fold_into;

use super::EventSet;
use crate::automaton::each_bit;

/// How many zero bytes follow the last text, so that a search can read whole blocks.
pub(super) const PADDING: usize = 64;
const ZEROS: &str = match str::from_utf8(&[0; PADDING]) {
    Ok(zeros) => zeros,
    Err(_) => unreachable!(),
};
/// A buffer keeps no more memory than this from one batch to the next.
const MAX_KEPT_BYTES: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Texts {
    buffer: String,
    /// Where each event's text starts, and then where the last ends. A value that is no text takes no room.
    edges: Vec<usize>,
    /// The events whose value is a text.
    pub(super) present: EventSet,
    /// The events whose text folds to something other than its lower case. A literal that is found there is no proof.
    pub(super) unsure: EventSet,
}

impl Texts {
    /// Replaces the contents with one text for each event.
    pub(super) fn fill<'a>(&mut self, texts: impl Iterator<Item = Option<&'a str>>, is_folded: bool) {
        self.buffer.clear();
        self.buffer.shrink_to(MAX_KEPT_BYTES);
        self.edges.clear();
        self.edges.push(0);
        self.present = 0;
        self.unsure = 0;
        for (event, text) in texts.enumerate() {
            self.present |= EventSet::from(text.is_some()) << event;
            match text.unwrap_or_default() {
                text if is_folded && !text.is_ascii() => {
                    self.unsure |= EventSet::from(!fold_into(text, &mut self.buffer)) << event;
                }
                text => self.buffer.push_str(text),
            }
            self.edges.push(self.buffer.len());
        }
        self.buffer.push_str(ZEROS);
        if is_folded {
            self.buffer.make_ascii_lowercase();
        }
    }

    /// All the texts, and then the padding.
    pub(super) fn padded(&self) -> &[u8] {
        self.buffer.as_bytes()
    }

    /// The length of all the texts together.
    pub(super) fn len(&self) -> usize {
        self.buffer.len() - PADDING
    }

    #[inline(always)]
    pub(super) fn get(&self, event: usize) -> &str {
        &self.buffer[self.edges[event]..self.edges[event + 1]]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &str)> {
        each_bit(self.present).map(|event| (event, self.get(event)))
    }

    /// Gives each event whose text has the finder's substring, which must not be empty.
    pub(super) fn find(&self, finder: &Finder<'_>, mut found: impl FnMut(usize)) {
        let mut event = 0;
        let mut from = 0;
        while let Some(offset) = finder.find(&self.padded()[from..self.len()]) {
            let [_, end] = self.seek(&mut event, from + offset);
            if from + offset + finder.needle().len() <= end {
                found(event);
            }
            from = end;
        }
    }

    /// Moves `event` on to the one whose text has this position, and returns where that text starts and ends.
    #[inline(always)]
    pub(super) fn seek(&self, event: &mut usize, position: usize) -> [usize; 2] {
        while self.edges[*event + 1] <= position {
            *event += 1;
        }
        [self.edges[*event], self.edges[*event + 1]]
    }
}
