//! `hopscope replay`: a capture through the whole pipeline, on the capture's clock.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_model::Timestamp;
use hopscope_wire::pcap;
use parking_lot::Mutex;

use crate::args::Replay;
use crate::output::{Printer, Style, Table};
use hopscope_runtime::Pipeline;
use hopscope_runtime::Playback;
use hopscope_runtime::{Builder, History, StopSignal, create_output};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

pub fn replay(arguments: &Replay, config: &Config, style: Style) -> Result<()> {
    let open = || Playback::open(&arguments.file, &arguments.capture.ports, config, !arguments.quiet);
    let playback = open()?;
    // The time in the capture that becomes now. A pipe's is that of its first report.
    let mut anchor =
        (arguments.shift_to_now && playback.can_be_read_twice()).then(|| last_time(open()?)).transpose()?;
    let mut dump_file =
        arguments.wire_dump.as_deref().map(|path| create_dump(path, &arguments.file)).transpose()?;

    // An orderly stop removes the temporary journal.
    let stop = StopSignal::install()?;
    let output = Arc::new(Mutex::new((Printer::new(style), io::Result::Ok(()))));
    let builder = Builder::new(config).history(History::if_configured(config)).subscribe({
        let (output, is_quiet) = (output.clone(), arguments.quiet);
        move |events| {
            let (printer, outcome) = &mut *output.lock();
            if !is_quiet && outcome.is_ok() {
                *outcome = events.iter().try_for_each(|event| printer.row(Table::Events, event));
            }
        }
    });
    let mut runtime = builder.build::<Pipeline>()?;
    runtime.storage()?.journal.hold_for_cursors(arguments.sink_timeout.into());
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
    let retime = |time: Timestamp| match arguments.shift_to_now {
        true => Timestamp(now.0.saturating_add(time.0).saturating_sub(anchor.get_or_insert(time).0)),
        false => time,
    };
    playback.feed(&mut runtime.engine, retime, |pipeline| {
        stop.check()?;
        if let Some((file, packets)) = dump_file.as_mut().zip(pipeline.wire_dump.as_mut()) {
            file.write_all(packets).context("cannot write the --wire-dump file")?;
            packets.clear();
        }
        Ok(if has_other_outputs { Ok(()) } else { std::mem::replace(&mut output.lock().1, Ok(())) }?)
    })?;

    let (ledger, storage) = (runtime.engine.ledger(), runtime.storage()?);
    let archiving = storage.flush_archive();
    let delivery = storage.exporters.flush(arguments.sink_timeout.into());
    let (printer, outcome) = &mut *output.lock();
    let printing = std::mem::replace(outcome, Ok(()))
        .and_then(|()| printer.ledger(&storage.complete(ledger).statement()));
    delivery?;
    archiving?;
    Ok(printing?)
}

fn last_time(mut playback: Playback) -> Result<Timestamp> {
    let mut last = Timestamp(0);
    while playback.read_more(|report| last = last.max(report.time))? {}
    Ok(last)
}

fn create_dump(path: &Path, input: &Path) -> Result<std::fs::File> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if identity(path).is_some_and(|dump| Some(dump) == identity(input)) {
        return Err(invalid_input(format!(
            "--wire-dump {} would overwrite the capture being replayed",
            path.display()
        )));
    }
    create_output(path)
}
