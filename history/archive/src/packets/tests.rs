use std::os::unix::fs::FileExt;

use hopscope_model::{FlowKey, Timestamp};
use hopscope_wire::detail::{Numbering, PacketStamps};

use super::analysis::Analysis;
use super::block::COLUMNS;
use super::file::{Reader, parquet_of};
use crate::{Archive, ArchiveSettings, Cursor, Selection, WatchConfig};

const START: u64 = 1_767_607_200_000_000_000;

fn flow(port: u16) -> FlowKey {
    FlowKey::v4([192, 0, 2, 1].into(), [192, 0, 2, 9].into(), 17, port, 80)
}

fn stamps(source: u64, sink: u64) -> PacketStamps {
    PacketStamps {
        source: Some(source),
        sink: Some(sink),
        nanoseconds_per_tick: 1,
        ..PacketStamps::default()
    }
}

fn open(folder: &tempfile::TempDir, watch: &WatchConfig) -> Archive {
    let recorder = &Default::default();
    Archive::open(folder.path(), ArchiveSettings { watch, recorder, records: false, sink: None }).unwrap()
}

#[test]
fn clocks_that_disagree_and_wrap_give_the_true_relative_delay() {
    let mut random = fastrand::Rng::with_seed(1);
    for bits in [32, 48] {
        let (mut analysis, mut left, mask) = (Analysis::default(), 0, (1 << bits) - 1);
        let (source_offset, sink_offset) = (mask - 30_000_000_000 % mask, mask - 70_000_000_000 % mask);
        for at in 0..2000 {
            // Some gaps are longer than a whole turn of the narrow clock.
            let gap = if at % 100 == 99 { random.u64(..20_000_000_000) } else { random.u64(1..9000) };
            let delay = if at == 0 { 5000 } else { random.u64(1000..900_000) };
            left += gap;
            let seen = stamps((left + source_offset - delay) & mask, (left + sink_offset) & mask);
            let packet = analysis.next(flow(1), Timestamp(START + left + at % 7 * 100_000), &seen);
            assert_eq!((packet.delay, packet.delay_is_relative), (Some(delay as i64 - 5000), true));
            assert_eq!((packet.inter_arrival, packet.time.0), ((at > 0).then_some(gap as i64), START + left));
        }
    }
}

#[test]
fn loss_and_reordering_follow_the_numbers_across_their_wrap() {
    let order = [0, 1, 4, 2, 5, 5, 9];
    let packets = |at: u32| Numbering::Packets { number: (65_534 + at) & 0xffff, bits: 16 };
    let bytes = |at: u32| Numbering::Bytes { number: (1000 * at).wrapping_sub(2500), len: 1000, slack: 192 };
    let place = |numbers: [Numbering; 7]| {
        let mut analysis = Analysis::default();
        numbers.map(|it| {
            analysis.next(flow(1), Timestamp(START), &PacketStamps { numbering: Some(it), ..stamps(0, 0) })
        })
    };
    for placed in [place(order.map(packets)), place(order.map(bytes))] {
        assert_eq!(placed.map(|packet| packet.lost.unwrap()), [0, 0, 2, -1, 0, 0, 3]);
        assert_eq!(
            placed.map(|packet| packet.reordered == Some(true)),
            [false, false, false, true, false, false, false]
        );
    }
}

#[test]
fn pages_hold_each_packet_once_from_memory_and_from_files_and_surplus_flows_are_counted() {
    let (folder, config) =
        (tempfile::tempdir().unwrap(), WatchConfig { max_flows: 3, ..WatchConfig::default() });
    let sighting = |at: u64| (flow(at as u16 % 4), Timestamp(START + at / 8), stamps(at, at / 8));
    open(&folder, &config).packets.add(&(0..400).map(sighting).collect::<Vec<_>>());
    let archive = open(&folder, &config);
    archive.packets.add(&(400..800).map(sighting).collect::<Vec<_>>());
    let (mut sources, mut cursor) = (Vec::new(), Some(Cursor::default()));
    while let Some(start) = cursor {
        let (page, next) = archive.packets.packets(&Selection::default(), 5, start).unwrap();
        sources.extend(page.iter().map(|packet| packet.source_clock.unwrap()));
        cursor = next.map(|next| next.to_string().parse().unwrap());
    }
    sources.sort();
    assert_eq!(sources, (0..800).filter(|at| at % 4 < 3).collect::<Vec<_>>());
    assert_eq!(archive.ledger().unwrap().packets_untracked, 100);
}

#[test]
fn one_spike_in_millions_shows_at_every_zoom() {
    let folder = tempfile::tempdir().unwrap();
    let (archive, count, spike) = (open(&folder, &WatchConfig::default()), 3_100_000, 1_234_567);
    for first in (0..count).step_by(1000) {
        let sighting = |at: u64| {
            let delay = if at == spike { 900_000 } else { 4000 + at % 50 };
            let seen = PacketStamps {
                has_shared_clock: true,
                ..stamps(1_000_000 + at * 672 - delay, 1_000_000 + at * 672)
            };
            (flow(1), Timestamp(START + at * 672), seen)
        };
        archive.packets.add(&(first..first + 1000).map(sighting).collect::<Vec<_>>());
    }
    for (reach, packets) in [(3_600_000_000_000, count), (67_200_000, 200_001), (672, 3)] {
        let (mut period, time) = (Selection::default(), START + spike * 672);
        (period.filter.since, period.until) = (Some(Timestamp(time - reach)), Some(Timestamp(time + reach)));
        let plot = archive.packets.plot(&period, 1000).unwrap();
        assert_eq!((plot.count, plot.is_summarised), (packets, packets == count));
        assert_eq!(plot.delay.ranges[(reach / plot.step) as usize].unwrap()[1], 900_000);
        let bars = plot.delay.histogram.unwrap().counts;
        assert_eq!((bars.iter().sum::<u64>(), bars.last()), (packets, Some(&1)));
        assert_eq!(plot.packets.map(|single| single.len()), (packets == 3).then_some(3));
    }
}

#[test]
fn damage_to_a_file_is_reported_and_never_changes_a_packet_or_hides_those_of_another_file() {
    let (folder, config) = (tempfile::tempdir().unwrap(), WatchConfig::default());
    let sighting = |at: u64| (flow(at as u16 % 2), Timestamp(START + at), stamps(at * at, at * at + at % 7));
    open(&folder, &config).packets.add(&(0..40).map(sighting).collect::<Vec<_>>());
    let path = folder.path().join("packets").read_dir().unwrap().next().unwrap().unwrap().path();
    open(&folder, &config).packets.add(&(40..80).map(sighting).collect::<Vec<_>>());
    let read = || {
        let archive = open(&folder, &config);
        let (packets, _) = archive.packets.packets(&Selection::default(), 1000, Cursor::default()).unwrap();
        (packets, archive.unreadable_files())
    };
    let (intact, (all, complaint)) = (std::fs::read(&path).unwrap(), read());
    let second: Vec<_> = all.iter().filter(|packet| packet.source_clock.unwrap() >= 40 * 40).collect();
    assert_eq!((all.len(), second.len(), complaint), (80, 40, None));

    let footer_len = u32::from_le_bytes(*intact[..intact.len() - 4].last_chunk().unwrap()) as usize;
    let footer = intact.len() - 8 - footer_len;
    for at in (0..intact.len()).step_by(31) {
        let mut damaged = intact.clone();
        damaged[at] ^= 1;
        std::fs::write(&path, damaged).unwrap();
        let (packets, complaint) = read();
        assert!(second.iter().all(|packet| packets.contains(packet)), "byte {at}");
        // The footer has no checksum, and nothing reads the page index before it.
        if at < footer && packets != all {
            assert!(packets.len() == 60 && packets.iter().all(|packet| all.contains(packet)), "byte {at}");
            assert!(complaint.unwrap().contains(path.to_str().unwrap()));
        }
    }
}

/// The lowest bit of a byte is the sign of the footer's numbers.
#[test]
fn a_negative_number_in_the_footer_is_an_error_and_no_panic() {
    let packet = Analysis::default().next(flow(1), Timestamp(START), &stamps(1, 2));
    let (intact, file) = (parquet_of(&[packet]).unwrap(), tempfile::tempfile().unwrap());
    let mut negatives = 0;
    for at in 0..intact.len() {
        let mut damaged = intact.clone();
        damaged[at] ^= 1;
        file.write_all_at(&damaged, 0).unwrap();
        match Reader::new(file.try_clone().unwrap()) {
            Ok(reader) => {
                let summaries = reader.summaries().unwrap_or_default();
                summaries.iter().for_each(|summary| drop(reader.block(0, summary, COLUMNS)));
            }
            Err(error) => negatives += usize::from(error.to_string().contains("negative offset")),
        }
    }
    assert!(negatives > 0);
}
