//! Frames from memory through the real program, on the frames' own clock, with no interface.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use bytemuck::bytes_of;
use hopscope_model::{Event, Timestamp};
use libbpf_rs::MapCore;
use memmap2::{MmapMut, MmapOptions};
use nix::time::{ClockId, clock_gettime};

use crate::error::{Attempt, XdpError};
use crate::shared::FeedCursor;
use crate::{Frames, MAX_FRAME_LEN, Setup, XdpCollector};

/// `MAX_FED_FRAMES` and `FEED_LEN` of the program.
/// They are small, so that the harness does not push the tables out of the cache.
const FRAMES_PER_RUN: u32 = 128;
const FEED_LEN: usize = 1 << 16;
/// About a millisecond of a million reports a second, which is how often a live collector polls.
const RUNS_PER_POLL: u32 = 8;

pub struct Replay {
    pub collector: XdpCollector,
    feed: MmapMut,
    /// This thread's CPU time in reading the ring and asking about silence.
    pub polling: Duration,
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

impl Replay {
    pub fn new(setup: &Setup, sink: impl FnMut(Vec<Event>) + Send + 'static) -> Result<Self, XdpError> {
        let collector = XdpCollector::load(setup, true, Box::new(sink))?;
        let map = collector.kernel.map("feed");
        #[allow(unsafe_code)]
        // SAFETY: the map is this process's alone, and the kernel touches it only inside `Self::run`, while
        // no reference to its bytes is held.
        let feed =
            unsafe { MmapOptions::new().len(map.value_size() as usize).map_mut(map.as_fd().as_raw_fd()) };
        Ok(Self { feed: feed.to("map the replay's buffer")?, collector, polling: Duration::ZERO })
    }

    /// Playable the frames. Their events have gone to the sink when it returns.
    pub fn play(&mut self, frames: &Frames) -> Result<(), XdpError> {
        self.run(frames, true)
    }

    /// Does all that [`Self::play`] does to bring each frame before the program, and no more.
    pub fn play_harness_alone(&mut self, frames: &Frames) -> Result<(), XdpError> {
        self.run(frames, false)
    }

    /// Lets time pass.
    pub fn advance(&mut self, now: Timestamp) -> Result<(), XdpError> {
        let before = thread_time();
        while self.collector.poll_at(now.0)? {}
        self.polling += thread_time() - before;
        Ok(())
    }

    fn run(&mut self, frames: &Frames, collects: bool) -> Result<(), XdpError> {
        let (mut rest, mut runs) = (frames.iter(), 0_u32);
        while !rest.0.is_empty() {
            let (start, mut count, mut now) = (rest.0, 0, Timestamp(0));
            while count < FRAMES_PER_RUN
                && start.len() - rest.0.len() < FEED_LEN - 2 * MAX_FRAME_LEN
                && let Some((time, _)) = rest.next()
            {
                (count, now) = (count + 1, time);
            }
            let part = &start[..start.len() - rest.0.len()];
            let cursor = FeedCursor { at: 0, end: part.len() as u32, collects: collects.into(), unused: 0 };
            let (head, body) = self.feed.split_at_mut(size_of::<FeedCursor>());
            head.copy_from_slice(bytes_of(&cursor));
            body[..part.len()].copy_from_slice(part);
            let fed = self.collector.kernel.run("hopscope_replay", &[0; 64], None)?;
            if fed != count {
                return Err(format!("the kernel took {fed} frames of {count}")).to("replay");
            }

            runs += 1;
            if collects && (runs.is_multiple_of(RUNS_PER_POLL) || rest.0.is_empty()) {
                self.advance(now)?;
            }
        }
        Ok(())
    }
}
