//! A batch compressed with DEFLATE, which saves memory and disk when records mostly repeat the same field names.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use crate::Batch;

/// The compressed records of a [`Batch`]. An embedded log stores them without the batch's key and headers.
#[derive(Clone, Debug)]
pub struct CompressedBatch {
    pub(crate) deflated: Box<[u8]>,
    /// The number of records.
    pub(crate) len: u64,
    inflated_len: usize,
    /// Has the key and headers, and no records.
    empty: Batch,
}

impl CompressedBatch {
    pub fn of(batch: &Batch) -> Self {
        // Level 1 is faster, but it uses fixed Huffman codes, which compress such records badly.
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(2));
        let deflated =
            encoder.write_all(batch.bytes()).and_then(|()| encoder.finish()).expect("memory takes any batch");
        Self {
            deflated: deflated[..].into(),
            len: batch.len(),
            inflated_len: batch.byte_len(),
            empty: batch.empty_like(),
        }
    }

    pub fn deflated_len(&self) -> usize {
        self.deflated.len()
    }

    /// The `byte_len` of the original batch.
    pub fn inflated_len(&self) -> usize {
        self.inflated_len
    }

    pub fn to_batch(&self) -> Batch {
        self.empty.with_records(inflate(&self.deflated).expect("it was deflated by `of`"), self.len)
    }
}

pub(crate) fn inflate(deflated: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    DeflateDecoder::new(deflated).read_to_end(&mut bytes)?;
    Ok(bytes)
}
