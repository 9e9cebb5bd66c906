//! A sketch as the bytes that are merged: sections of big-endian cells, each padded to whole columns.

use std::sync::LazyLock;

use hopscope_wire::dta::{COLUMN_LEN, Merge};

use crate::Sketch;
use crate::sampler::{MAX_SHIFT, Sampler};

/// Names the sizes, hashes and order of the sections.
pub const LAYOUT: u8 = 1;

/// Visits a sketch's memory in the order of its image, to read it or to replace it.
pub trait Sections {
    fn bytes(&mut self, merge: Merge, bytes: &mut [u8]);

    fn words(&mut self, merge: Merge, words: &mut [u64]);

    fn sampler(&mut self, sampler: &mut Sampler) {
        let mut coarsest = [sampler.coarsest.into()];
        self.words(Merge::Max(8), &mut coarsest);
        sampler.coarsest = coarsest[0].min(MAX_SHIFT.into()) as u32;
    }
}

/// Leaves zeros behind.
#[derive(Default)]
pub struct ImageWriter {
    pub image: Vec<u8>,
    merges: Vec<Merge>,
}

impl ImageWriter {
    fn end_section(&mut self, merge: Merge) {
        self.merges.resize(self.image.len().div_ceil(COLUMN_LEN), merge);
        self.image.resize(self.merges.len() * COLUMN_LEN, 0);
    }
}

impl Sections for ImageWriter {
    fn bytes(&mut self, merge: Merge, bytes: &mut [u8]) {
        self.image.extend_from_slice(bytes);
        bytes.fill(0);
        self.end_section(merge);
    }

    fn words(&mut self, merge: Merge, words: &mut [u64]) {
        self.image.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        words.fill(0);
        self.end_section(merge);
    }
}

/// What is left of an image, which has the right length.
pub struct ImageReader<'a>(pub &'a [u8]);

impl ImageReader<'_> {
    fn section(&mut self, len: usize) -> &[u8] {
        let section;
        (section, self.0) = self.0.split_at(len.next_multiple_of(COLUMN_LEN));
        &section[..len]
    }
}

impl Sections for ImageReader<'_> {
    fn bytes(&mut self, _: Merge, bytes: &mut [u8]) {
        bytes.copy_from_slice(self.section(bytes.len()));
    }

    fn words(&mut self, _: Merge, words: &mut [u64]) {
        let cells = self.section(size_of_val(words)).as_chunks().0;
        words.iter_mut().zip(cells).for_each(|(word, cell)| *word = u64::from_be_bytes(*cell));
    }
}

/// How each column of an image is merged.
pub fn column_merges() -> &'static [Merge] {
    static MERGES: LazyLock<Vec<Merge>> = LazyLock::new(|| {
        let mut writer = ImageWriter::default();
        Sketch::new(0).sections(&mut writer);
        writer.merges
    });
    &MERGES
}

/// What a translator does, without the translator.
pub fn merge_images(merged: &mut [u8], part: &[u8]) {
    let columns = merged.as_chunks_mut().0.iter_mut().zip(part.as_chunks().0);
    columns.zip(column_merges()).for_each(|((merged, part), merge)| merge.apply(merged, part));
}
