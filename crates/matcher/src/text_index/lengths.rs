//! Counts a table's keys by length, so that a search probes the table only for the lengths that it has.

/// The lengths in use, in rising order. Each has a `T`, which is dropped with the last key of that length.
#[derive(Default)]
pub(super) struct Lengths<T = ()>(Vec<Length<T>>);

struct Length<T> {
    length: usize,
    keys: usize,
    data: T,
}

impl<T: Copy + Default> Lengths<T> {
    pub(super) fn add(&mut self, length: usize) -> &mut T {
        let index = self.0.binary_search_by_key(&length, |known| known.length).unwrap_or_else(|index| {
            self.0.insert(index, Length { length, keys: 0, data: T::default() });
            index
        });
        self.0[index].keys += 1;
        &mut self.0[index].data
    }

    pub(super) fn remove(&mut self, length: usize) {
        if let Ok(index) = self.0.binary_search_by_key(&length, |known| known.length) {
            self.0[index].keys -= 1;
            if self.0[index].keys == 0 {
                self.0.remove(index);
            }
        }
    }

    #[inline(always)]
    pub(super) fn up_to(&self, max: usize) -> impl Iterator<Item = (usize, T)> {
        self.0.iter().take_while(move |known| known.length <= max).map(|known| (known.length, known.data))
    }
}
