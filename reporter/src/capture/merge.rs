//! The frames of one or more captures, in the order of time. Each file is one run, or several if its parts were joined
//! out of order.

use std::path::{Path, PathBuf};

use hopscope_model::{Span, Timestamp};
use hopscope_wire::Lender;

use super::copies::{LONGEST_STAY, RUN_SHIFT};
use super::frames::{CaptureError, Frame, FrameReader};
use super::timeline::{Jump, Timeline};

/// A file up to this long is searched whole for runs, and a longer one only if samples of it are out of order.
const SMALL_FILE: u64 = 4 << 20;
/// The shortest step back that begins a run, and the most runs of one file, for each try. Shorter steps are left as they
/// are, like packets that overtook each other.
const TRIES: [(Span, usize); 3] =
    [(Span(1), 64), (Span::from_millis(10), 64), (Span::from_secs(1), MAX_OPEN_RUNS)];
const MAX_OPEN_RUNS: usize = 256;
const TURNS_PER_READ: usize = 4096;

struct Run {
    path: PathBuf,
    frames: std::ops::Range<u64>,
    /// Of its next frame.
    time: Timestamp,
    number: u32,
    /// A pipe can be opened only once.
    reader: Option<FrameReader>,
}

#[derive(Default)]
pub struct Frames {
    /// The latest first.
    waiting: Vec<Run>,
    open: Vec<(FrameReader, Timestamp, u32)>,
    is_one_run: bool,
    /// Until then, a frame may be a copy of one in a run that has ended.
    shared_until: Timestamp,
    /// For input that can be read only once.
    guard: Option<Timeline>,
    /// The bytes of the runs that have ended, and of all.
    progress: (u64, Option<u64>),
    warnings: Vec<String>,
}

/// Where the runs after the first begin.
fn jumps_in(path: &Path, is_small: bool) -> Result<Vec<Jump>, CaptureError> {
    let (mut reader, mut timeline) = (FrameReader::open(path)?, Timeline::default());
    let mut found = TRIES.map(|_| Vec::new());
    let mut note = |jump: Jump| {
        let tries = found.iter_mut().zip(TRIES);
        tries
            .filter(|(found, (least, most))| jump.back >= *least && found.len() < *most)
            .for_each(|(found, _)| found.push(jump));
    };
    while reader.read_more(|frame| timeline.see(&frame).into_iter().for_each(&mut note))? {}
    timeline.unsettled.into_iter().for_each(note);
    let mut tries = found.into_iter().zip(TRIES).skip((!is_small).into());
    Ok(tries.find(|(found, (_, most))| found.len() < *most).map(|(found, _)| found).unwrap_or_default())
}

impl Frames {
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self, CaptureError> {
        let mut frames = Self { progress: (0, Some(0)), ..Self::default() };
        for path in paths.iter().map(AsRef::as_ref) {
            let mut reader = FrameReader::open(path)?;
            if paths.len() > 1 && reader.next_time()?.is_none() {
                frames.warnings.push(format!("{} holds no whole packet", path.display()));
                continue;
            }
            let len = reader.progress().1;
            let is_small = len.is_some_and(|len| len <= SMALL_FILE);
            let is_read_once = len.is_none() || reader.is_compressed() && !is_small;
            let jumps = if is_read_once || !is_small && reader.looks_sorted() {
                Vec::new()
            } else {
                jumps_in(path, is_small)?
            };
            if paths.len() == 1 && jumps.is_empty() {
                let guard = is_read_once.then(Timeline::default);
                return Ok(Self { open: vec![(reader, Timestamp(0), 0)], is_one_run: true, guard, ..frames });
            }
            let time = reader.next_time()?.unwrap_or_default();
            if let Some(jump) = jumps.first() {
                let (path, frame) = (path.display(), jump.frame);
                frames.warnings.push(format!(
                    "time goes backwards at packet {frame} of {path}; it was read in the order of time"
                ));
            }
            let starts = [(1, time)].into_iter().chain(jumps.iter().map(|jump| (jump.frame, jump.time)));
            let ends = jumps.iter().map(|jump| jump.frame).chain([u64::MAX]);
            let mut reader = Some(reader).filter(|_| len.is_none());
            for ((start, time), end) in starts.zip(ends) {
                let number = frames.waiting.len() as u32 + 1;
                frames.waiting.push(Run {
                    path: path.to_owned(),
                    frames: start..end,
                    time,
                    number,
                    reader: reader.take(),
                });
            }
            frames.progress.1 = frames.progress.1.zip(len).map(|(sum, len)| sum + len);
        }
        frames.waiting.sort_by_key(|run| std::cmp::Reverse((run.time, run.number)));
        frames.open_due_runs()?;
        match paths.first().filter(|_| frames.open.is_empty()) {
            Some(path) => {
                Err(CaptureError::new(path.as_ref(), "it holds no packets, nor do the other files"))
            }
            None => Ok(frames),
        }
    }

    fn open_due_runs(&mut self) -> Result<(), CaptureError> {
        let now = |open: &[(FrameReader, Timestamp, u32)]| open.iter().map(|(_, time, _)| *time).min();
        while let Some(run) =
            self.waiting.pop_if(|run| now(&self.open).is_none_or(|now| run.time.since(now) <= LONGEST_STAY))
        {
            if self.open.len() == MAX_OPEN_RUNS {
                // Those that only follow closely can wait.
                let overlaps = now(&self.open).is_some_and(|now| run.time < now);
                let cause =
                    format!("more than {MAX_OPEN_RUNS} captures cover its time; merge them with `mergecap`");
                let error = CaptureError::new(&run.path, cause);
                self.waiting.push(run);
                return if overlaps { Err(error) } else { Ok(()) };
            }
            let mut reader = run.reader.map_or_else(|| FrameReader::open(&run.path), Ok)?;
            reader.confine_to(run.frames)?;
            self.open.push((reader, run.time, run.number));
        }
        Ok(())
    }

    /// Visits some frames that are at hand, without consuming them.
    pub fn peek(&self, mut visit: impl FnMut(Frame<'_>)) {
        self.open
            .iter()
            .min_by_key(|(_, time, _)| *time)
            .iter()
            .for_each(|(reader, ..)| reader.peek(&mut visit));
    }

    /// Visits the frames at hand and fetches more. `false` once all have been read.
    #[inline]
    pub fn read_more(&mut self, mut visit: impl FnMut(Frame<'_>)) -> Result<bool, CaptureError> {
        if !self.is_one_run {
            return self.merge_more(&mut visit);
        }
        self.refuse_if_out_of_order()?;
        self.open[0].0.read_more(visit)
    }

    fn refuse_if_out_of_order(&mut self) -> Result<(), CaptureError> {
        let (Some(timeline), reader, mut found) = (&mut self.guard, &self.open[0].0, None) else {
            return Ok(());
        };
        let is_long = |jump: &Jump| jump.back >= TRIES[if jump.is_before_start { 1 } else { 2 }].0;
        reader.peek(|frame| found = found.or(timeline.see(&frame).filter(is_long)));
        found.map_or(Ok(()), |Jump { frame, back, .. }| {
            Err(reader.error(format!(
                "time goes backwards by {} at packet {frame}; name its parts as separate files, or save it uncompressed",
                back.rounded()
            )))
        })
    }

    fn merge_more(&mut self, visit: &mut dyn FnMut(Frame<'_>)) -> Result<bool, CaptureError> {
        for _ in 0..TURNS_PER_READ {
            self.open_due_runs()?;
            self.open.sort_by_key(|(_, time, number)| (*time, *number));
            let is_shared = self.open.len() > 1;
            let Some(((reader, time, number), others)) = self.open.split_first_mut() else {
                return Ok(false);
            };
            let due = self.waiting.last().map(|run| Timestamp(run.time.0.saturating_sub(LONGEST_STAY.0)));
            let until = others
                .first()
                .map(|(_, time, _)| *time)
                .into_iter()
                .chain(due)
                .min()
                .unwrap_or(Timestamp::NEVER);
            let (until, mut last) = (until.max(*time), *time);
            let next = reader.read_until(until, |frame| {
                let is_placed = is_shared || frame.time <= self.shared_until;
                let vantage = if is_placed { frame.vantage ^ *number << RUN_SHIFT } else { frame.vantage };
                last = frame.time;
                visit(Frame { vantage, ..frame })
            })?;
            let Some(next) = next else {
                self.shared_until =
                    if is_shared { Timestamp(last.0.saturating_add(LONGEST_STAY.0)) } else { Timestamp(0) };
                let (reader, ..) = self.open.remove(0);
                self.progress.0 += reader.bytes_of_run();
                self.warnings.extend(reader.warnings());
                break;
            };
            *time = next;
            // It stopped at the end of what was at hand.
            if next <= until {
                break;
            }
        }
        self.open_due_runs()?;
        Ok(!self.open.is_empty())
    }

    /// Where the next frames lie, if they can stay there.
    pub fn lender(&self) -> Option<Lender> {
        self.open.iter().min_by_key(|(_, time, _)| *time)?.0.lender()
    }

    /// Bytes read, and the length of all files unless one is a pipe.
    pub fn progress(&self) -> (u64, Option<u64>) {
        match &self.open[..] {
            [(reader, ..)] if self.is_one_run => reader.progress(),
            open => (
                self.progress.0 + open.iter().map(|(it, ..)| it.bytes_of_run()).sum::<u64>(),
                self.progress.1,
            ),
        }
    }

    /// What to tell the user about the files, once they have been read.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().cloned().chain(self.open.iter().flat_map(|(reader, ..)| reader.warnings()))
    }
}
