//! Histograms that are cheap to add to: each is a run of two-byte counters that covers only its own range.

use hashbrown::HashMap;
use hopscope_model::statistics::Histogram;
use smart_default::SmartDefault;

/// Spare buckets on each side of the values so far. It is one power of two.
const MARGIN: u16 = 16;

/// Values that wait for their cells.
const MOST_DUE: usize = 256;
/// The base at which all ones, the one value that an empty run holds, falls in the first cell. No run has that cell.
const NOWHERE: u32 = 1_u32.wrapping_sub(Histogram::BUCKETS as u32);

/// One histogram, less its counters.
#[derive(Clone, Copy)]
pub struct Run {
    sum: u64,
    /// The extremes so far. While there are none, the range holds only all ones, and the sum means nothing.
    least: u32,
    width: u32,
    /// Where bucket 0 would be among the cells, wrapping.
    base: u32,
    first: u16,
    /// In units of [`MARGIN`] buckets.
    len: u8,
}

impl Default for Run {
    fn default() -> Self {
        Self { sum: 0, least: u32::MAX, width: 0, base: NOWHERE, first: 0, len: 0 }
    }
}

impl Run {
    /// This one test stands for the minimum, the maximum and both ends of the run.
    #[inline(always)]
    pub fn holds(&self, value: u32) -> bool {
        value.wrapping_sub(self.least) <= self.width
    }

    /// For a value that it [holds](Self::holds). The result must be put in the [`Cells::room`].
    #[inline(always)]
    pub fn take(&mut self, value: u32) -> Due {
        self.sum = self.sum.wrapping_add(value.into());
        [value, self.base]
    }

    #[inline(always)]
    fn place_of(&self, bucket: u16) -> usize {
        self.base.wrapping_add(bucket.into()) as usize
    }

    fn end(&self) -> u16 {
        self.first + u16::from(self.len) * MARGIN
    }
}

/// A value, and the base of its run.
pub type Due = [u32; 2];

#[derive(SmartDefault)]
pub struct Cells {
    #[default(vec![0])]
    cells: Vec<u16>,
    /// How often each cell has wrapped, by its place.
    carries: HashMap<u32, u32>,
    /// Many at once get their buckets by vector instructions, and their cache misses overlap.
    #[default(Box::new([[0; _]; _]))]
    due: Box<[Due; MOST_DUE]>,
    due_count: usize,
}

impl Cells {
    /// All ones is a value that was not reported, and is left out.
    #[inline(always)]
    pub fn add(&mut self, run: &mut Run, value: u32) {
        if !run.holds(value) {
            if value == u32::MAX {
                return;
            }
            self.widen(run, value);
        }
        *self.room() = [run.take(value)];
        self.fill(1);
    }

    #[inline(always)]
    pub fn room<const N: usize>(&mut self) -> &mut [Due; N] {
        if self.due_count > MOST_DUE - N {
            self.settle();
        }
        self.due[self.due_count..].first_chunk_mut().expect("there is room")
    }

    /// Says how much of the [`Self::room`] was used.
    #[inline(always)]
    pub fn fill(&mut self, count: usize) {
        self.due_count += count;
    }

    #[inline(never)]
    fn settle(&mut self) {
        let (due, mut places) = (&self.due[..std::mem::take(&mut self.due_count)], [0; MOST_DUE]);
        locate(due, &mut places);
        let cells = &mut self.cells[..];
        for place in &places[..due.len()] {
            let cell = &mut cells[*place as usize];
            *cell = cell.wrapping_add(1);
            if *cell == 0 {
                carry(&mut self.carries, *place);
            }
        }
    }

    /// A run that is outgrown moves to the end, and its cells lie unused until all are cleared.
    #[cold]
    #[inline(never)]
    fn widen(&mut self, run: &mut Run, value: u32) {
        let (old, bucket) = (*run, Histogram::bucket_of(value));
        let most = if old.len == 0 { value } else { value.max(old.least + old.width) };
        run.sum = if old.len == 0 { 0 } else { old.sum };
        run.least = value.min(old.least);
        run.width = most - run.least;
        if (old.first..old.end()).contains(&bucket) {
            return;
        }
        self.settle();
        run.first = Histogram::bucket_of(run.least).saturating_sub(MARGIN);
        run.len = (Histogram::bucket_of(most) + MARGIN - run.first).div_ceil(MARGIN) as u8;
        run.base = (self.cells.len() as u32).wrapping_sub(run.first.into());
        self.cells.resize(run.place_of(run.end()), 0);
        for bucket in old.first.max(run.first)..old.end().min(run.end()) {
            let (from, to) = (old.place_of(bucket), run.place_of(bucket));
            self.cells[to] = self.cells[from];
            if let Some(carries) =
                (!self.carries.is_empty()).then(|| self.carries.remove(&(from as u32))).flatten()
            {
                self.carries.insert(to as u32, carries);
            }
        }
    }

    pub fn read(&mut self, run: &Run) -> Histogram {
        if self.due_count > 0 {
            self.settle();
        }
        let most = run.least + run.width;
        let buckets =
            (Histogram::bucket_of(run.least)..run.end().min(Histogram::bucket_of(most) + 1)).map(|bucket| {
                let place = run.place_of(bucket);
                let carries = self.carries.get(&(place as u32));
                (bucket, u64::from(*carries.unwrap_or(&0)) << 16 | u64::from(self.cells[place]))
            });
        Histogram::from_parts(buckets, run.least..=most, run.sum.into()).unwrap_or_default()
    }

    /// The memory in use, roughly.
    pub fn bytes(&self) -> usize {
        2 * self.cells.len() + 16 * self.carries.len()
    }

    pub fn clear(&mut self) {
        self.cells.truncate(1);
        self.carries.clear();
        self.due_count = 0;
    }
}

#[allow(unsafe_code)]
fn locate(due: &[Due], places: &mut [u32]) {
    #[inline(always)]
    fn each(due: &[Due], places: &mut [u32]) {
        for (place, [value, base]) in places.iter_mut().zip(due) {
            *place = base.wrapping_add(Histogram::bucket_of(*value).into());
        }
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(due: &[Due], places: &mut [u32]) {
            each(due, places)
        }
        // SAFETY: the processor has it.
        return unsafe { with_avx2(due, places) };
    }
    each(due, places)
}

#[cold]
#[inline(never)]
fn carry(carries: &mut HashMap<u32, u32>, place: u32) {
    let count = carries.entry(place).or_default();
    *count = count.wrapping_add(1);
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
            let times = if step % 3000 == 0 { 70_000 } else { 1 };
            (0..times).for_each(|_| cells.add(run, value));
            plain.add_many(value, times * u64::from(value != u32::MAX));
        }
        both.iter().for_each(|(run, plain)| assert_eq!(&cells.read(run), plain));
        assert!(cells.carries.len() >= 11);
    }
}
