//! Runs a capture through the whole pipeline, on the capture's clock.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_model::ledger::Ledger;
use hopscope_model::{Event, Span, Timestamp};
use hopscope_settings::{Config, invalid_input};
use hopscope_wire::pcap;
use parking_lot::Mutex;

use crate::{Builder, History, Pipeline, Playback, StopSignal, create_output};

pub struct Options {
    pub files: Vec<PathBuf>,
    /// The report ports. If there are none, they are found from the traffic.
    pub ports: Vec<u16>,
    pub shift_to_now: bool,
    pub wire_dump: Option<PathBuf>,
    /// The output gets only the ledger.
    pub quiet: bool,
    pub sink_timeout: Span,
}

/// Gets the events as they happen, and then the ledger.
pub trait Output: Send + 'static {
    fn events(&mut self, events: &[Event]) -> io::Result<()>;
    fn finish(&mut self, ledger: &Ledger) -> io::Result<()>;
}

pub fn run(options: &Options, config: &Config, output: impl Output) -> Result<()> {
    let open = || Playback::open(&options.files, &options.ports, config, !options.quiet);
    let playback = open()?;
    // The time in the capture that becomes now. A pipe's is that of its first report.
    let mut anchor =
        (options.shift_to_now && playback.can_be_read_twice()).then(|| last_time(open()?)).transpose()?;
    let mut dump_file =
        options.wire_dump.as_deref().map(|path| create_dump(path, &options.files)).transpose()?;

    // An orderly stop removes the temporary journal.
    let stop = StopSignal::install()?;
    let output = Arc::new(Mutex::new((output, io::Result::Ok(()))));
    let builder = Builder::new(config).history(History::if_configured(config)).subscribe({
        let (output, is_quiet) = (output.clone(), options.quiet);
        move |events| {
            let (printer, outcome) = &mut *output.lock();
            if !is_quiet && outcome.is_ok() {
                *outcome = printer.events(events);
            }
        }
    });
    let builder = if config.data_dir.is_some() { builder } else { builder.without_index() };
    let mut runtime = builder.build::<Pipeline>()?;
    runtime.storage()?.journal.hold_for_cursors(options.sink_timeout.into());
    runtime.storage()?.packet_export.wait_for_slow_sinks();
    if dump_file.is_some() {
        pcap::append_file_header(runtime.engine.wire_dump.insert(Vec::new()));
    }

    // A reader that has had enough, such as `head`, must not cut short what goes elsewhere.
    let has_other_outputs = dump_file.is_some()
        || config.data_dir.is_some()
        || config.influx.url.is_some()
        || config.kafka.brokers.is_some();
    let now = Timestamp::now();
    let retime = |time: Timestamp| match options.shift_to_now {
        true => Timestamp(now.0.saturating_add(time.0).saturating_sub(anchor.get_or_insert(time).0)),
        false => time,
    };
    playback.feed(&mut runtime.engine, retime, |wire_dump| {
        stop.check()?;
        if let Some((file, packets)) = dump_file.as_mut().zip(wire_dump) {
            file.write_all(packets).context("cannot write the --wire-dump file")?;
            packets.clear();
        }
        Ok(if has_other_outputs { Ok(()) } else { std::mem::replace(&mut output.lock().1, Ok(())) }?)
    })?;

    crate::meter::log_thread_time("reader");
    let (ledger, storage) = (runtime.engine.ledger(), runtime.storage()?);
    let archiving = storage.flush_archive();
    let delivery = storage.exporters.flush(options.sink_timeout.into());
    let indexing = storage.finish_index();
    let (printer, outcome) = &mut *output.lock();
    let printing =
        std::mem::replace(outcome, Ok(())).and_then(|()| printer.finish(&storage.complete(ledger)));
    delivery?;
    archiving?;
    indexing?;
    Ok(printing?)
}

fn last_time(mut playback: Playback) -> Result<Timestamp> {
    let mut last = Timestamp(0);
    while playback.read_more(|report| last = last.max(report.time))? {}
    Ok(last)
}

fn create_dump(path: &Path, inputs: &[PathBuf]) -> Result<std::fs::File> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if identity(path).is_some_and(|dump| inputs.iter().any(|input| Some(dump) == identity(input))) {
        return Err(invalid_input(format!(
            "--wire-dump {} would overwrite the capture being replayed",
            path.display()
        )));
    }
    create_output(path)
}
