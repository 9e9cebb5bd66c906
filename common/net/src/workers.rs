//! Threads that take the cost of receiving off the thread that filters.
//!
//! The kernel gives all of one sender's packets to one socket, so here several threads read that socket, and
//! their batches are merged back into the order of arrival. The reports are filtered as if one had read them.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hopscope_model::Timestamp;
use hopscope_wire::Train;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{UdpPort, wait_readable};

/// With all of them waiting to be filtered, packets are left to the kernel, which counts what it drops.
const BATCHES_PER_WORKER: usize = 16;
/// How long a reader that has caught up lets packets gather. Being woken for each costs more than reading it.
pub const GATHERING_PAUSE: Duration = Duration::from_micros(100);
const IDLE_WAIT: Duration = Duration::from_millis(20);
/// How lately every worker must have found nothing.
const CAUGHT_UP_WITHIN: Duration = Duration::from_millis(40);

/// A socket, or one receive queue of an interface.
pub trait PacketSource: AsFd + Send + 'static {
    /// Visits one batch, and returns whether there was any.
    fn receive(&mut self, visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool>;
}

impl PacketSource for UdpPort {
    fn receive(&mut self, visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
        UdpPort::receive(self, visit)
    }
}

struct Arrival {
    time: Timestamp,
    sender: SocketAddr,
    bytes: Range<usize>,
    packet_len: usize,
}

#[derive(Default)]
struct Batch {
    /// Batches are numbered as they are finished.
    number: u64,
    bytes: Vec<u8>,
    arrivals: Vec<Arrival>,
}

#[derive(Default)]
struct Exchange {
    empty: Vec<Batch>,
    full: Vec<Batch>,
    finished: u64,
    /// For each worker that is reading, how many batches were finished when it began.
    reading: Vec<Option<u64>>,
    /// For each worker, when it last began a read that found nothing.
    found_nothing: Vec<Option<Instant>>,
    failure: Option<io::Error>,
    is_stopping: bool,
}

struct Shared {
    exchange: Mutex<Exchange>,
    has_full: Condvar,
    has_empty: Condvar,
}

pub struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    waiting: Vec<Batch>,
    /// A time, a waiting batch and an arrival in it.
    order: Vec<(Timestamp, usize, usize)>,
}

impl Workers {
    /// A thread for each group of sources. The caller may lock a source to ask for its counts.
    pub fn start<I: PacketSource>(groups: Vec<Vec<Arc<Mutex<I>>>>) -> io::Result<Self> {
        let empty = std::iter::repeat_with(Batch::default).take(groups.len() * BATCHES_PER_WORKER).collect();
        let exchange = Mutex::new(Exchange {
            empty,
            reading: vec![None; groups.len()],
            found_nothing: vec![None; groups.len()],
            ..Exchange::default()
        });
        let shared = Arc::new(Shared { exchange, has_full: Condvar::new(), has_empty: Condvar::new() });
        let mut workers = Self { shared, threads: Vec::new(), waiting: Vec::new(), order: Vec::new() };
        for (number, receivers) in groups.into_iter().enumerate() {
            let shared = workers.shared.clone();
            workers.threads.push(thread::Builder::new().name("receive".into()).spawn(move || {
                if let Err(error) = shared.work(number, &receivers) {
                    shared.exchange.lock().failure = Some(error);
                }
            })?);
        }
        Ok(workers)
    }

    /// Visits what no packet still being read can precede. Returns whether there was any.
    pub fn receive(&mut self, mut visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
        // Whatever a worker is reading now came after the batches that were finished before it began.
        let certain = {
            let mut exchange = self.shared.exchange.lock();
            exchange.failure.take().map_or(Ok(()), Err)?;
            self.waiting.append(&mut exchange.full);
            exchange.reading.iter().flatten().copied().min().unwrap_or(u64::MAX)
        };
        let arrivals =
            self.waiting.iter().filter(|batch| batch.number < certain).flat_map(|batch| &batch.arrivals);
        let Some(horizon) = arrivals.map(|arrival| arrival.time).max() else { return Ok(false) };

        for (place, batch) in self.waiting.iter().enumerate() {
            let times = batch.arrivals.iter().enumerate().map(|(at, arrival)| (arrival.time, place, at));
            self.order.extend(times.filter(|(time, ..)| *time <= horizon));
        }
        self.order.sort();
        for (time, place, at) in self.order.drain(..) {
            let Batch { bytes, arrivals, .. } = &self.waiting[place];
            let Arrival { sender, bytes: ref range, packet_len, .. } = arrivals[at];
            visit(time, sender, Train { bytes: &bytes[range.clone()], packet_len });
        }
        self.waiting.iter_mut().for_each(|batch| batch.arrivals.retain(|arrival| arrival.time > horizon));
        self.shared
            .exchange
            .lock()
            .empty
            .extend(self.waiting.extract_if(.., |batch| batch.arrivals.is_empty()));
        self.shared.has_empty.notify_all();
        Ok(true)
    }

    /// Whether nothing but the last few milliseconds can be unread. An empty [`Self::receive`] does not say so.
    pub fn is_caught_up(&self) -> bool {
        let exchange = self.shared.exchange.lock();
        let is_recent =
            |began: &Option<Instant>| began.is_some_and(|began| began.elapsed() < CAUGHT_UP_WITHIN);
        self.waiting.is_empty() && exchange.full.is_empty() && exchange.found_nothing.iter().all(is_recent)
    }

    /// Returns when [`Self::receive`] may have more, or the time is up.
    pub fn wait(&self, timeout: Duration) {
        let mut exchange = self.shared.exchange.lock();
        if exchange.full.is_empty()
            && (self.waiting.is_empty() || exchange.reading.iter().any(Option::is_some))
        {
            self.shared.has_full.wait_for(&mut exchange, timeout);
        }
    }

    /// Ends the threads. What they have read can still be received.
    pub fn stop(&mut self) {
        self.shared.exchange.lock().is_stopping = true;
        self.shared.has_empty.notify_all();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn work<I: PacketSource>(&self, worker: usize, receivers: &[Arc<Mutex<I>>]) -> io::Result<()> {
        // Copies, so that no source stays locked while this waits.
        let descriptors = receivers.iter().map(|receiver| receiver.lock().as_fd().try_clone_to_owned());
        let descriptors = descriptors.collect::<io::Result<Vec<_>>>()?;
        let (mut exchange, mut is_busy) = (self.exchange.lock(), false);
        while !exchange.is_stopping {
            let Some(mut batch) = exchange.empty.pop() else {
                self.has_empty.wait(&mut exchange);
                continue;
            };
            exchange.reading[worker] = Some(exchange.finished);
            let began = Instant::now();
            let outcome = MutexGuard::unlocked(&mut exchange, || batch.fill(receivers));
            exchange.reading[worker] = None;
            outcome?;
            // Even an empty read may be what the merge was waiting for.
            self.has_full.notify_one();
            if batch.arrivals.is_empty() {
                exchange.found_nothing[worker] = Some(began);
                exchange.empty.push(batch);
                MutexGuard::unlocked(&mut exchange, || match std::mem::take(&mut is_busy) {
                    true => thread::sleep(GATHERING_PAUSE),
                    false => wait_readable(&descriptors, IDLE_WAIT),
                });
            } else {
                is_busy = true;
                batch.number = exchange.finished;
                exchange.finished += 1;
                exchange.full.push(batch);
            }
        }
        Ok(())
    }
}

impl Batch {
    fn fill<I: PacketSource>(&mut self, receivers: &[Arc<Mutex<I>>]) -> io::Result<()> {
        self.bytes.clear();
        for receiver in receivers {
            receiver.lock().receive(|time, sender, train| {
                let bytes = self.bytes.len()..self.bytes.len() + train.bytes.len();
                self.bytes.extend_from_slice(train.bytes);
                self.arrivals.push(Arrival { time, sender, bytes, packet_len: train.packet_len });
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::BorrowedFd;
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    const PACKETS: u64 = 50_000;

    /// Hands out numbered packets one at a time, as a socket does to threads that share it.
    struct SharedQueue(Arc<AtomicU64>, std::fs::File);

    impl AsFd for SharedQueue {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.1.as_fd()
        }
    }

    impl PacketSource for SharedQueue {
        fn receive(&mut self, mut visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
            for number in
                (0..32).map(|_| self.0.fetch_add(1, Ordering::SeqCst)).take_while(|number| *number < PACKETS)
            {
                visit(Timestamp(number), ([127, 0, 0, 1], 1).into(), Train::single(&number.to_be_bytes()));
                if number % 500 == 0 {
                    thread::sleep(Duration::from_micros(200));
                }
            }
            Ok(true)
        }
    }

    #[test]
    fn batches_that_interleave_come_out_once_and_in_the_order_of_arrival() {
        let next = Arc::new(AtomicU64::new(0));
        let receiver = |_| {
            vec![Arc::new(Mutex::new(SharedQueue(next.clone(), std::fs::File::open("/dev/null").unwrap())))]
        };
        let (mut workers, mut expected) = (Workers::start((0..4).map(receiver).collect()).unwrap(), 0);
        let began = Instant::now();
        while expected < PACKETS {
            assert!(began.elapsed() < Duration::from_secs(120), "stalled at {expected}");
            workers.wait(Duration::from_millis(5));
            let check = |time: Timestamp, _, train: Train<'_>| {
                assert_eq!((time.0, train.bytes), (expected, &expected.to_be_bytes()[..]));
                expected += 1;
            };
            workers.receive(check).unwrap();
        }
    }
}
