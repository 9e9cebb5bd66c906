//! A seed must go on giving the traffic that it gave in release 0.1.0, from whose code these digests come.

use hopscope_fabric::{Fabric, FabricConfig, Workload, WorkloadKind};
use hopscope_model::{Span, Timestamp};

const START: Timestamp = Timestamp(1_767_607_200_000_000_000);

/// FNV-1a.
fn add(digest: &mut u64, time: Timestamp, sender: std::net::Ipv4Addr, payload: &[u8]) {
    for byte in time.0.to_be_bytes().iter().chain(&sender.octets()).chain(payload) {
        *digest = (*digest ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    }
}

#[test]
fn the_fat_tree_and_its_workloads_are_the_same_bytes() {
    let mut digests = [0; 3];
    let mut fabric =
        Fabric::new(&FabricConfig { seed: 3, attacks: Some(true), ..FabricConfig::default() }, START);
    fabric.advance(START + Span::from_secs(20), |time, sender, payload| {
        add(&mut digests[0], time, sender, payload)
    });
    for (kind, digest) in [WorkloadKind::FatTree, WorkloadKind::Churn].into_iter().zip(&mut digests[1..]) {
        let mut workload = Workload::with_flows(kind, 3, START, 5000.try_into().unwrap());
        for _ in 0..50_000 {
            let mut payload = Vec::new();
            let (time, sender) = workload.next_report(&mut payload);
            add(digest, time, sender, &payload);
        }
    }
    assert_eq!(digests, [11748626341058424156, 3168355667431054292, 9900546001349075595]);
}
