//! Receiving on as many threads as the load needs.
//!
//! While the caller keeps up it reads for itself, which costs least. When it falls behind or is held up, workers
//! read too. The kernel gives all of one sender's packets to one socket, so they all read that socket, and what
//! they read at the same time is merged back into the order of arrival.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hopscope_model::{Span, Timestamp};
use hopscope_wire::orders::RecordedReport;
use hopscope_wire::{Batcher, ReportBatch, Train};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::wait_readable;

/// 64 MiB. With so many waiting to be filtered, packets are left to the kernel, which counts what it drops.
const MAX_WAITING_BATCHES: usize = 1024;
/// A read takes from each source until it is empty, or has reached one of these.
const CALLS_PER_READ: usize = 16;
const BATCHES_PER_READ: usize = 4;
/// It then goes on with any source that lags another by more than this. Reports drive the clock, so a new packet in one
/// would end the flows and episodes whose reports still wait in the other.
pub const LONGEST_LAG: Span = Span::from_millis(1);
/// Enough for a full socket.
pub const CALLS_TO_DRAW_LEVEL: usize = 4096;
const BATCHES_TO_DRAW_LEVEL: usize = MAX_WAITING_BATCHES / 2;
/// A reader that has caught up lets packets gather, since being woken costs as much as reading dozens. In this time
/// for each packet of room, four million a second fill a quarter of it.
const PAUSE_PER_PACKET: Duration = Duration::from_nanos(60);
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// How often the first worker looks whether the caller is held up.
const WATCH_EVERY: Duration = Duration::from_millis(10);

/// A socket, or one receive queue of an interface.
pub trait PacketSource: AsFd + Send + 'static {
    /// Visits some packets, with their times of arrival, and returns whether there were any.
    fn receive(&mut self, visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool>;
    /// How many packets can wait in it.
    fn room(&self) -> u32;
}

/// What one thread reads. Threads may share a source, and anybody may lock it to ask for its counts.
pub type Sources<S> = Vec<Arc<Mutex<S>>>;

/// One turn of one thread at its sources.
struct Read {
    /// Reads are numbered as they are finished.
    number: u64,
    /// No other read went on beside it.
    is_alone: bool,
    /// In the order of arrival.
    batches: Vec<ReportBatch>,
    /// Reports that were merged into an earlier read.
    taken: usize,
}

impl Read {
    fn rest(&self) -> impl Iterator<Item = RecordedReport<'_>> {
        let (mut batches, mut taken) = (&self.batches[..], self.taken);
        while let [first, later @ ..] = batches
            && first.len() <= taken
        {
            (batches, taken) = (later, taken - first.len());
        }
        batches.iter().flat_map(ReportBatch::reports).skip(taken)
    }
}

#[derive(Clone, Copy)]
struct Reading {
    /// How many reads were finished when it began.
    after: u64,
    is_alone: bool,
}

struct Exchange {
    done: Vec<Read>,
    finished: u64,
    waiting_batches: usize,
    /// By thread.
    reading: Vec<Option<Reading>>,
    /// When the sources were last found empty, or a wait for them ended.
    caught_up: Instant,
    failure: Option<io::Error>,
    is_stopping: bool,
}

struct Shared {
    exchange: Mutex<Exchange>,
    needs_help: Condvar,
    pause: Duration,
}

pub struct Workers<S> {
    shared: Arc<Shared>,
    own: Sources<S>,
    /// Copies, so that no source stays locked during a wait.
    descriptors: Vec<OwnedFd>,
    threads: Vec<JoinHandle<()>>,
    waiting: VecDeque<Read>,
    /// Something has come since the last wait.
    is_busy: bool,
    is_caught_up: bool,
}

impl<S: PacketSource> Workers<S> {
    /// The caller reads `own`, and a thread each of the `others`, which must lead to the same packets.
    pub fn start(own: Sources<S>, others: Vec<Sources<S>>) -> io::Result<Self> {
        let room = own.iter().map(|source| source.lock().room()).min().unwrap_or(0);
        let exchange = Mutex::new(Exchange {
            done: Vec::new(),
            finished: 0,
            waiting_batches: 0,
            reading: vec![None; 1 + others.len()],
            caught_up: Instant::now(),
            failure: None,
            is_stopping: false,
        });
        let pause = (PAUSE_PER_PACKET * room).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let shared = Arc::new(Shared { exchange, needs_help: Condvar::new(), pause });
        let descriptors = own.iter().map(|source| source.lock().as_fd().try_clone_to_owned());
        let (descriptors, threads, waiting) =
            (descriptors.collect::<io::Result<_>>()?, Vec::new(), VecDeque::new());
        let mut workers =
            Self { shared, own, descriptors, threads, waiting, is_busy: false, is_caught_up: false };
        for (number, sources) in (1..).zip(others) {
            let shared = workers.shared.clone();
            workers.threads.push(thread::Builder::new().name("receive".into()).spawn(move || {
                if let Err(error) = shared.work(number, &sources) {
                    shared.exchange.lock().failure = Some(error);
                }
            })?);
        }
        Ok(workers)
    }

    /// Adds the next reports to `ready`, if no packet still being read can precede them. Returns whether anything
    /// came. Once the workers are stopped, it adds all that they had read.
    pub fn receive(&mut self, ready: &mut Vec<ReportBatch>) -> io::Result<bool> {
        let mut has_received = self.take_next(ready)?;
        if !has_received {
            has_received = self.shared.read(&mut self.shared.exchange.lock(), 0, &self.own)?;
            has_received |= self.take_next(ready)?;
        }
        while has_received && self.threads.is_empty() && self.take_next(ready)? {}
        self.is_busy |= has_received;
        Ok(has_received)
    }

    fn take_next(&mut self, ready: &mut Vec<ReportBatch>) -> io::Result<bool> {
        let mut exchange = self.shared.exchange.lock();
        exchange.failure.take().map_or(Ok(()), Err)?;
        self.waiting.extend(exchange.done.drain(..));
        // Whatever is being read now came after the reads that were finished before it began.
        let certain = exchange.reading.iter().flatten().map(|reading| reading.after).min();
        self.is_caught_up = certain.is_none() && self.waiting.is_empty();
        let Some(next) = self.waiting.pop_front_if(|next| next.number < certain.unwrap_or(u64::MAX)) else {
            return Ok(false);
        };
        exchange.waiting_batches -= next.batches.len();
        drop(exchange);
        ready.extend(if next.is_alone { next.batches } else { merge(&next, &mut self.waiting) });
        Ok(true)
    }

    /// After a [`Self::receive`] that found nothing: whether no worker holds anything either.
    pub fn is_caught_up(&self) -> bool {
        self.is_caught_up
    }

    /// Returns when [`Self::receive`] may have more, or the time is up.
    pub fn wait(&mut self, timeout: Duration) {
        if std::mem::take(&mut self.is_busy) || !self.is_caught_up {
            thread::sleep(self.shared.pause);
        } else {
            wait_readable(&self.descriptors, timeout);
        }
        self.shared.exchange.lock().caught_up = Instant::now();
    }
}

impl<S> Workers<S> {
    /// Ends the threads. The caller can go on receiving.
    pub fn stop(&mut self) {
        self.shared.exchange.lock().is_stopping = true;
        self.shared.needs_help.notify_all();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl<S> Drop for Workers<S> {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The rest of `next`, with all that the later reads have from before its end.
fn merge(next: &Read, later: &mut VecDeque<Read>) -> Vec<ReportBatch> {
    let mut reports = Vec::from_iter(next.rest());
    let horizon = reports.iter().map(|report| report.time).max();
    let counts = Vec::from_iter(later.iter().take_while(|read| !read.is_alone).map(|read| {
        let before = reports.len();
        reports.extend(read.rest().take_while(|report| Some(report.time) < horizon));
        reports.len() - before
    }));
    let merged = in_order(reports);
    later.iter_mut().zip(counts).for_each(|(read, count)| read.taken += count);
    merged
}

/// Copies reports into batches, in the order of their arrival.
pub fn in_order(mut reports: Vec<RecordedReport<'_>>) -> Vec<ReportBatch> {
    let mut batcher = Batcher::default();
    reports.sort_by_key(|report| report.time);
    reports.into_iter().for_each(|report| batcher.push(report));
    batcher.take()
}

impl Shared {
    fn is_behind(&self, exchange: &Exchange) -> bool {
        exchange.caught_up.elapsed() > 2 * self.pause && exchange.waiting_batches < MAX_WAITING_BATCHES
    }

    fn work(&self, thread: usize, sources: &Sources<impl PacketSource>) -> io::Result<()> {
        let mut exchange = self.exchange.lock();
        while !exchange.is_stopping {
            if self.is_behind(&exchange) && self.read(&mut exchange, thread, sources)? {
                continue;
            }
            if thread == 1 {
                let timeout = if exchange.waiting_batches > 0 { self.pause } else { WATCH_EVERY };
                self.needs_help.wait_for(&mut exchange, timeout);
            } else if !exchange.is_stopping {
                self.needs_help.wait(&mut exchange);
            }
        }
        Ok(())
    }

    /// Returns whether it found anything.
    fn read(
        &self,
        exchange: &mut MutexGuard<'_, Exchange>,
        thread: usize,
        sources: &Sources<impl PacketSource>,
    ) -> io::Result<bool> {
        if exchange.waiting_batches >= MAX_WAITING_BATCHES {
            return Ok(false);
        }
        let is_alone = exchange.reading.iter().all(Option::is_none);
        exchange.reading.iter_mut().flatten().for_each(|other| other.is_alone = false);
        exchange.reading[thread] = Some(Reading { after: exchange.finished, is_alone });
        let outcome = MutexGuard::unlocked(exchange, || fill(sources));
        let is_alone = exchange.reading[thread].take().is_some_and(|reading| reading.is_alone);
        let Filled { batches, has_packets, has_more } = outcome?;
        if !has_more {
            exchange.caught_up = Instant::now();
        } else if self.is_behind(exchange) {
            self.needs_help.notify_one();
        }
        if has_packets {
            let number = exchange.finished;
            exchange.finished += 1;
            exchange.waiting_batches += batches.len();
            exchange.done.push(Read { number, is_alone, batches, taken: 0 });
        }
        Ok(has_packets)
    }
}

struct Filled {
    batches: Vec<ReportBatch>,
    has_packets: bool,
    has_more: bool,
}

/// How far a read has come in one source.
#[derive(Clone, Default)]
struct Cursor {
    reached: Timestamp,
    has_packets: bool,
    has_more: bool,
}

impl Cursor {
    fn advance(&mut self, source: &mut impl PacketSource, batcher: &mut Batcher) -> io::Result<()> {
        let reached = &mut self.reached;
        self.has_more = source.receive(|time, sender, train| {
            *reached = time;
            for payload in train.packets() {
                batcher.push(RecordedReport { time, sender: sender.ip(), link: None, payload });
            }
        })?;
        self.has_packets |= self.has_more;
        Ok(())
    }
}

fn lagging(cursors: &[Cursor]) -> Option<usize> {
    let newest = cursors.iter().map(|cursor| cursor.reached).max()?;
    cursors.iter().position(|cursor| cursor.has_more && newest.since(cursor.reached) > LONGEST_LAG)
}

fn fill(sources: &Sources<impl PacketSource>) -> io::Result<Filled> {
    let (mut batcher, mut cursors) = (Batcher::default(), vec![Cursor::default(); sources.len()]);
    for (source, cursor) in sources.iter().zip(&mut cursors) {
        let (mut source, enough) = (source.lock(), batcher.full.len() + BATCHES_PER_READ);
        for _ in 0..CALLS_PER_READ {
            cursor.advance(&mut *source, &mut batcher)?;
            if !cursor.has_more || batcher.full.len() >= enough {
                break;
            }
        }
    }
    for _ in 0..CALLS_TO_DRAW_LEVEL {
        let Some(at) = lagging(&cursors).filter(|_| batcher.full.len() < BATCHES_TO_DRAW_LEVEL) else {
            break;
        };
        cursors[at].advance(&mut *sources[at].lock(), &mut batcher)?;
    }
    let (mut batches, with_packets) = (batcher.take(), cursors.iter().filter(|it| it.has_packets).count());
    if with_packets > 1 {
        batches = in_order(batches.iter().flat_map(ReportBatch::reports).collect());
    }
    Ok(Filled { batches, has_packets: with_packets > 0, has_more: cursors.iter().any(|it| it.has_more) })
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::BorrowedFd;
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    /// Hands out numbered packets one at a time, as a socket does to threads that share it.
    struct SharedQueue {
        next: Arc<AtomicU64>,
        packets: u64,
        /// Nanoseconds from one packet to the next.
        spacing: u64,
        served: u64,
        file: File,
    }

    impl AsFd for SharedQueue {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.file.as_fd()
        }
    }

    impl PacketSource for SharedQueue {
        fn receive(&mut self, mut visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
            let before = self.served;
            let numbers = (0..32).map(|_| self.next.fetch_add(1, Ordering::SeqCst));
            for number in numbers.take_while(|number| *number < self.packets) {
                let time = Timestamp(number * self.spacing);
                visit(time, ([127, 0, 0, 1], 1).into(), Train::single(&number.to_be_bytes()));
                self.served += 1;
                if number % 300 == 0 {
                    thread::sleep(Duration::from_micros(200));
                }
            }
            Ok(self.served > before)
        }

        fn room(&self) -> u32 {
            0
        }
    }

    fn queue(next: Arc<AtomicU64>, packets: u64, spacing: u64) -> Arc<Mutex<SharedQueue>> {
        let file = File::open("/dev/null").unwrap();
        Arc::new(Mutex::new(SharedQueue { next, packets, spacing, served: 0, file }))
    }

    fn start(threads: usize, packets: u64) -> (Workers<SharedQueue>, Sources<SharedQueue>) {
        let next = Arc::new(AtomicU64::new(0));
        let queues = Vec::from_iter((0..threads).map(|_| queue(next.clone(), packets, 1)));
        let others = queues[1..].iter().map(|queue| vec![queue.clone()]).collect();
        (Workers::start(vec![queues[0].clone()], others).unwrap(), queues)
    }

    fn until(mut is_done: impl FnMut() -> bool) {
        let began = Instant::now();
        while !is_done() {
            assert!(began.elapsed() < Duration::from_secs(120), "stalled");
            thread::yield_now();
        }
    }

    /// Returns the number that should come next.
    fn receive(workers: &mut Workers<SharedQueue>, first: u64) -> u64 {
        let mut ready = Vec::new();
        workers.receive(&mut ready).unwrap();
        ready.iter().flat_map(ReportBatch::reports).fold(first, |expected, report| {
            assert_eq!((report.time.0, report.payload), (expected, &expected.to_be_bytes()[..]));
            expected + 1
        })
    }

    #[test]
    fn reads_that_interleave_come_out_once_and_in_the_order_of_arrival() {
        let ((mut workers, queues), mut expected) = (start(4, 200_000), 0);
        until(|| {
            expected = receive(&mut workers, expected);
            expected == 200_000
        });
        assert!(queues.iter().filter(|queue| queue.lock().served > 0).count() > 1);
    }

    #[test]
    fn a_packet_of_one_source_does_not_overtake_the_backlog_of_another() {
        let of = |first, end| queue(Arc::new(AtomicU64::new(first)), end, LONGEST_LAG.0);
        let (mut workers, mut ready) =
            (Workers::start(vec![of(0, 5000), of(5000, 5001)], Vec::new()).unwrap(), Vec::new());
        while workers.receive(&mut ready).unwrap() {}
        let times = ready.iter().flat_map(ReportBatch::reports).map(|report| report.time.0 / LONGEST_LAG.0);
        assert_eq!(Vec::from_iter(times), Vec::from_iter(0..=5000));
    }

    #[test]
    fn a_worker_reads_up_to_the_limit_while_the_caller_is_held_up_and_a_stop_loses_none_of_it() {
        let (mut workers, queues) = start(2, u64::MAX);
        until(|| workers.shared.exchange.lock().waiting_batches == MAX_WAITING_BATCHES);
        thread::sleep(2 * WATCH_EVERY);
        workers.stop();
        let served = queues[1].lock().served;
        assert_eq!(served as usize, MAX_WAITING_BATCHES * CALLS_PER_READ * 32);
        assert_eq!(receive(&mut workers, 0), served);
    }
}
