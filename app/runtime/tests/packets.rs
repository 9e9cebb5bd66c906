//! Holds what is stored of watched flows to the fabric's own record of each frame.

use std::collections::HashMap;

use hopscope_archive::Selection;
use hopscope_fabric::{Delivery, Fabric, FabricConfig};
use hopscope_model::{Span, Timestamp};
use hopscope_runtime::{Builder, History, Pipeline};
use hopscope_settings::Config;
use hopscope_wire::orders::Watch;

const START: Timestamp = Timestamp(1_767_607_200_000_000_000);
/// The switches' clocks have 32 bits, and so wrap twice in this time.
const DURATION: Span = Span::from_secs(9);

#[test]
fn every_packet_is_stored_with_its_true_times_across_the_wraps_of_the_clock() {
    for has_shared_clock in [true, false] {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), Config::default());
        config.reporter.time_unit = Some(hopscope_wire::int::TimeUnit::Ns);
        config.reporter.shared_clock = has_shared_clock;
        config.watch.flows = vec![Watch { protocol: Some(6), ..Watch::default() }];
        let open = || {
            let builder = Builder::new(&config).without_journal();
            builder.history(History::Folder(folder.path().into())).build::<Pipeline>().unwrap()
        };
        let (mut runtime, mut fabric) = (open(), Fabric::new(&FabricConfig::default(), START));
        fabric.details.deliveries = Some(Vec::new());
        fabric.advance(START + DURATION, |time, sender, payload| {
            runtime.engine.receive(time, sender.into(), payload)
        });
        runtime.engine.finish();
        drop(runtime);

        let archive = open().storage().unwrap().archive.clone();
        let (stored, _) =
            archive.packets.packets(&Selection::default(), 1 << 20, Default::default()).unwrap();
        let stored: HashMap<_, _> =
            stored.into_iter().map(|packet| ((packet.flow, packet.time), packet)).collect();
        let truth: Vec<_> =
            fabric.details.deliveries.unwrap().into_iter().filter(|it| it.flow.protocol() == 6).collect();
        assert!(stored.len() == truth.len() && truth.len() > 10_000, "{} of {}", stored.len(), truth.len());
        let delay = |it: &Delivery| it.left.since(it.entered).0 as i64;
        let (mut firsts, mut lasts) = (HashMap::new(), HashMap::new());
        for frame in &truth {
            let packet = stored[&(frame.flow, frame.left)];
            let (first, last) = (*firsts.entry(frame.flow).or_insert(frame), lasts.insert(frame.flow, frame));
            // One switch that is both source and sink has only one clock.
            assert_eq!(packet.delay_is_relative, !has_shared_clock && frame.hops > 1);
            assert_eq!(
                packet.delay,
                Some(delay(frame) - if packet.delay_is_relative { delay(first) } else { 0 })
            );
            assert_eq!(
                packet.inter_arrival,
                last.map(|last| last.left.0 as i64).map(|last| frame.left.0 as i64 - last)
            );
            assert_eq!(packet.delay_variation, last.map(|last| delay(frame) - delay(last)));
        }
    }
}
