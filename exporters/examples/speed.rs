//! Measures the journal's CPU time on Linux and, if `HOPSCOPE_TEST_KAFKA` names a broker, the delay to Kafka.

use std::error::Error;
use std::fs;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use hopscope_exporters::{Exporters, KafkaConfig};
use hopscope_journal::Journal;
use hopscope_model::*;

type Outcome<T> = Result<T, Box<dyn Error>>;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A new flow of five hops makes seven events: its path, its latency and each hop's.
fn event(serial: u64) -> Event {
    let number = (serial / 7) as u32;
    let flow = FlowKey::v4((0x0a00_0000 + number).into(), [192, 0, 2, 9].into(), 6, number as u16, 443);
    let reading = Reading { value: 20_000 + serial % 1000, previous: None };
    let node = |hop: u32| hop * 4 + number % 4;
    let body = match (serial % 7) as u8 {
        5 => Body::FlowLatency { flow, reading },
        6 => {
            let path = (0..5).map(|hop| PathHop::new(node(hop), Some(1), None)).collect();
            Body::FlowPath { flow, path, previous: None, sets: Default::default() }
        }
        hop => Body::HopLatency { flow, node_id: node(hop.into()), hop, egress_port: None, reading },
    };
    Event::new(serial, Timestamp(1_767_614_400_000_000_000 + u64::from(number) * 1000), Reason::New, body)
}

/// User and kernel time of this process's threads with that name.
fn cpu_nanos(thread: &str) -> Outcome<u64> {
    let mut nanos = 0;
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm"))?.trim() == thread {
            nanos +=
                fs::read_to_string(task.join("schedstat"))?.split(' ').next().unwrap_or("").parse::<u64>()?;
        }
    }
    Ok(nanos)
}

fn journal(submits: u64, size: u64, pause: Duration) -> Outcome<()> {
    let dir = tempfile::tempdir()?;
    let before = cpu_nanos("speed")?;
    let journal = Journal::open(dir.path(), &Default::default())?;
    let starting = cpu_nanos("speed")? - before;
    for first in (0..submits).map(|submit| submit * size) {
        journal.append((first..first + size).map(event).collect(), None);
        sleep(pause);
    }
    journal.flush()?;
    let (events, writing, bytes) = (submits * size, cpu_nanos("journal")?, journal.ledger().bytes);
    let stop = Instant::now();
    drop(journal);
    println!(
        "{events} events in {submits} submits: journal thread {:.1} ms, {} ns and {} bytes an event; \
         start {:.1} ms of CPU, stop {:.1?} of wall time",
        writing as f64 / 1e6,
        writing / events,
        bytes / events,
        starting as f64 / 1e6,
        stop.elapsed(),
    );
    Ok(())
}

/// Submits five events every 10 ms, and watches the ledger for the broker's confirmation of each five.
fn kafka_delay(brokers: String) -> Outcome<()> {
    let dir = tempfile::tempdir()?;
    let kafka =
        KafkaConfig { brokers: Some(brokers), topic_prefix: "speed".into(), ..KafkaConfig::default() };
    let journal = Arc::new(Journal::open(dir.path(), &Default::default())?);
    let exporters =
        Exporters::start(&journal, dir.path(), "speed", &Default::default(), &kafka, &Default::default())?;
    let warm_up = 20_000;
    journal.append((0..warm_up).map(event).collect(), None);
    exporters.flush(TIMEOUT)?;
    let (mut submitted, mut delays, began) = (Vec::<Instant>::new(), Vec::new(), Instant::now());
    while delays.len() < 1000 {
        if began.elapsed() > TIMEOUT {
            return Err("the broker stopped answering".into());
        }
        if began.elapsed() >= Duration::from_millis(10) * submitted.len() as u32 {
            let first = warm_up + 5 * submitted.len() as u64;
            submitted.push(Instant::now());
            journal.append((first..first + 5).map(event).collect(), None);
        }
        sleep(Duration::from_millis(1));
        let confirmed = (exporters.ledger()["kafka"].counts.events_delivered - warm_up) as usize / 5;
        delays.extend(submitted[delays.len()..confirmed].iter().map(Instant::elapsed));
    }
    delays.sort();
    let percentile = |rank: usize| delays[delays.len() * rank / 100];
    println!(
        "submit to Kafka's confirmation: median {:.0?}, 99th percentile {:.0?}",
        percentile(50),
        percentile(99)
    );
    Ok(())
}

fn main() -> Outcome<()> {
    journal(300, 150, Duration::from_millis(1))?;
    journal(1000, 7000, Duration::ZERO)?;
    std::env::var("HOPSCOPE_TEST_KAFKA").map_or(Ok(()), kafka_delay)
}
