//! Histograms that are cheap to add to: each is a run of one-byte counters that covers only its own range.

use hashbrown::HashMap;
use hopscope_model::statistics::Histogram;

/// Spare buckets on each side of the values so far. It is one power of two.
const MARGIN: u16 = 16;

/// One histogram, less its counters.
#[derive(Clone, Copy)]
pub struct Run {
    sum: u64,
    /// The extremes so far. While there are none, the range holds only all ones, which is never added.
    least: u32,
    width: u32,
    /// Where bucket 0 would be among the cells, wrapping.
    base: u32,
    first: u16,
    /// In units of [`MARGIN`] buckets.
    len: u8,
    has_carried: bool,
}

impl Default for Run {
    fn default() -> Self {
        Self { sum: 0, least: u32::MAX, width: 0, base: 0, first: 0, len: 0, has_carried: false }
    }
}

impl Run {
    #[inline(always)]
    fn place_of(&self, bucket: u16) -> usize {
        self.base.wrapping_add(bucket.into()) as usize
    }

    fn end(&self) -> u16 {
        self.first + u16::from(self.len) * MARGIN
    }
}

#[derive(Default)]
pub struct Cells {
    cells: Vec<u8>,
    /// How often each cell has wrapped, by its place.
    carries: HashMap<u32, u32>,
}

impl Cells {
    /// All ones is a value that was not reported, and is left out.
    #[inline(always)]
    pub fn add(&mut self, run: &mut Run, value: u32) {
        if value == u32::MAX {
            return;
        }
        // This one test stands for the minimum, the maximum and both ends of the run.
        if value.wrapping_sub(run.least) > run.width {
            self.widen(run, value);
        }
        run.sum = run.sum.wrapping_add(value.into());
        let place = run.place_of(Histogram::bucket_of(value));
        let cell = &mut self.cells[place];
        *cell = cell.wrapping_add(1);
        if *cell == 0 {
            self.carry(run, place);
        }
    }

    #[cold]
    #[inline(never)]
    fn carry(&mut self, run: &mut Run, place: usize) {
        run.has_carried = true;
        *self.carries.entry(place as u32).or_default() += 1;
    }

    /// A run that is outgrown moves to the end, and its cells lie unused until all are cleared.
    #[cold]
    #[inline(never)]
    fn widen(&mut self, run: &mut Run, value: u32) {
        let (old, bucket) = (*run, Histogram::bucket_of(value));
        let most = if old.len == 0 { value } else { value.max(old.least + old.width) };
        run.least = value.min(old.least);
        run.width = most - run.least;
        if (old.first..old.end()).contains(&bucket) {
            return;
        }
        run.first = Histogram::bucket_of(run.least).saturating_sub(MARGIN);
        run.len = (Histogram::bucket_of(most) + MARGIN - run.first).div_ceil(MARGIN) as u8;
        run.base = (self.cells.len() as u32).wrapping_sub(run.first.into());
        self.cells.resize(run.place_of(run.end()), 0);
        for bucket in old.first.max(run.first)..old.end().min(run.end()) {
            let (from, to) = (old.place_of(bucket), run.place_of(bucket));
            self.cells[to] = self.cells[from];
            if let Some(carries) = run.has_carried.then(|| self.carries.remove(&(from as u32))).flatten() {
                self.carries.insert(to as u32, carries);
            }
        }
    }

    pub fn read(&self, run: &Run) -> Histogram {
        let most = run.least + run.width;
        let buckets =
            (Histogram::bucket_of(run.least)..run.end().min(Histogram::bucket_of(most) + 1)).map(|bucket| {
                let place = run.place_of(bucket);
                let carries = run.has_carried.then(|| self.carries.get(&(place as u32))).flatten();
                (bucket, u64::from(*carries.unwrap_or(&0)) << 8 | u64::from(self.cells[place]))
            });
        Histogram::from_parts(buckets, run.least..=most, run.sum.into()).unwrap_or_default()
    }

    /// The memory in use, roughly.
    pub fn bytes(&self) -> usize {
        self.cells.len() + 16 * self.carries.len()
    }

    pub fn clear(&mut self) {
        self.cells.clear();
        self.carries.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_grow_and_carry_side_by_side_equal_plain_histograms() {
        let (mut random, mut cells) = (fastrand::Rng::with_seed(1), Cells::default());
        let mut both = vec![(Run::default(), Histogram::default()); 12];
        for step in 0..100_000 {
            // The last stays empty. The others have a usual value, and stray ever farther from it.
            let number = random.usize(..11);
            let (usual, stray) = (4_u32.pow(number as u32) - 1, random.u32(..=step / 3000).min(31));
            let value = match random.u8(..10) {
                0 => usual.saturating_mul(1 << stray).min(u32::MAX - 1),
                1 => usual >> stray,
                2 => u32::MAX,
                _ => usual + random.u32(..3),
            };
            let (run, plain) = &mut both[number];
            cells.add(run, value);
            plain.add_many(value, (value != u32::MAX).into());
        }
        both.iter().for_each(|(run, plain)| assert_eq!(&cells.read(run), plain));
        assert!(cells.carries.len() >= 11);
    }
}
