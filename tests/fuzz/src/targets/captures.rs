//! Capture files, compressed or not, and the settings that an incident file carries.

use std::path::Path;

use hopscope_archive::Description;
use hopscope_reporter::capture::Capture;
use hopscope_settings::{Config, Sources};
use hopscope_wire::pcap;

use crate::rig::{self, COLLECTOR, TRANSLATOR};
use crate::samples;
use crate::script::START;

pub fn run(input: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let mut config = rig::config();
    if let Ok(Some(_)) = Description::of_file(file.path()) {
        let sources = Sources { capture: Some(file.path().into()), ..rig::sources() };
        let Ok(Config { detect, reporter, .. }) = sources.load() else {
            return;
        };
        config = Config { detect, reporter, ..config };
    }
    let Ok(mut capture) = Capture::open(&[file.path()], &[], &config.reporter) else { return };
    let (mut reports, mut frames) = (Vec::new(), 0);
    while let Ok(true) = capture.read_frames(|frame, report| {
        frames += 1;
        std::hint::black_box(frame.ip_packet());
        reports.extend(report.map(|it| (it.time, samples::Telemetry(it.link, it.payload.to_vec()))));
    }) {}
    assert_eq!(reports.len() as u64 + capture.frames_skipped(), frames);
    capture.frames().warnings().for_each(drop);
    capture.classifier().obstacles().for_each(|(obstacle, count)| drop(obstacle.describe(count)));
    // Unlike any other input, a file sets the clock to whatever it likes.
    if reports.len() > 1 {
        config.traffic.enabled = Some(input.len().is_multiple_of(61));
        rig::through_pipeline(&config, |pipeline| {
            reports.iter().take(100).for_each(|(time, report)| pipeline.receive_captured(report.at(*time)));
        });
    }
}

fn files_in(folder: &Path) -> impl Iterator<Item = Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths = Vec::from_iter(paths.filter(|path| path.to_string_lossy().contains(".pcap")));
    paths.sort();
    paths.into_iter().map(|path| std::fs::read(path).unwrap().into_iter().take(4096).collect())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::from_iter(files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("captures")));
    for some in samples::telemetry().chunks(3).skip(10) {
        pcap::append_file_header(seeds.push_mut(Vec::new()));
        let file = seeds.last_mut().unwrap();
        some.iter().for_each(|it| pcap::append_udp_frame(file, START, (TRANSLATOR, COLLECTOR), 0, &it.1));
    }
    seeds
}
