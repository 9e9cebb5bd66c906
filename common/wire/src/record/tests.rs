use hopscope_model::{Basis, Group, Grouping, ROCE_PORT};

use super::*;
use crate::frame::UDP;

fn record(content: Content<'_>) -> Record<'_> {
    let origin = Origin { reporter: 1, epoch: 2 };
    Record {
        origin,
        stamp: 3,
        time: Timestamp(4),
        refresh: true,
        keeps_time: false,
        is_ordered: false,
        content,
    }
}

fn emitted(record: &Record<'_>) -> Vec<u8> {
    let mut body = vec![0xee; SizeClass::fitting(record.shape().len).body_len()];
    record.emit(record.shape(), &mut body);
    body
}

fn ipv4() -> FlowKey {
    FlowKey::v4([192, 0, 2, 1].into(), [192, 0, 2, 9].into(), 17, 4000, 80).with_vlan(42)
}

#[test]
fn five_nodes_of_an_ipv4_flow_fill_the_small_class_with_the_published_bytes() {
    let hops = [1, 2, 3, 4, 5].map(|node| PathHop::new(node, None, None));
    let body = emitted(&record(Content::Path {
        flow: ipv4(),
        sample: FlowSample { hops: &hops, has_holes: false },
    }));
    let words = [
        0x0411_002a_u32,
        0xc000_0201,
        0xc000_0209,
        0x0fa0_0050,
        0x0101_0500,
        0x0001_0002,
        3,
        0,
        4,
        1,
        2,
        3,
        4,
        5,
    ];
    assert_eq!(body, words.map(u32::to_be_bytes).as_flattened());
}

#[test]
fn every_kind_reads_back_and_no_damage_panics() {
    let ipv6 = FlowKey::v6("2001:db8::1".parse().unwrap(), "2001:db8::2".parse().unwrap(), 6, 1, 2)
        .with_vni(Some(9));
    let hops: Vec<_> = (0..16)
        .map(|n| PathHop::new(n, (n != 3).then_some(n as u16), (n != 4).then_some(n * 9)).before_hole(n == 6))
        .collect();
    let (sample, queue) = (FlowSample { hops: &hops, has_holes: true }, LinkKey::new(7, Some(8)).queue(9));
    let (basis, since) = (Basis::Standing, Timestamp(7));
    let culprit = |counted| Content::CulpritBytes {
        queue,
        line: CountLine {
            count: 1,
            lines: 4,
            is_final: true,
            basis,
            counted,
            bytes: 2,
            total: 3,
            reports: 5,
            since,
            largest_packet: 6,
            sampling: Some(1000),
        },
    };
    let mut random = fastrand::Rng::with_seed(2);
    for content in [
        Content::Path { flow: ipv6, sample },
        Content::Expired { flow: ipv4(), sample },
        Content::Path { flow: ipv6.with_transport(UDP, 1, ROCE_PORT).with_qp(0xab_cdef), sample },
        Content::Spread { flow: ipv6, sample, set: Some(SetId(NonZeroU64::MAX)), fragment: Some(true) },
        Content::SetLatency {
            flow: ipv4(),
            latency: SetLatency {
                hop: Some((3, hops[4])),
                reading: hopscope_model::Reading { value: 1, previous: None },
            },
        },
        Content::Crossing { flow: ipv6, hop: hops[1] },
        Content::SetPart { payload: &[7; 220] },
        Content::DeadLink { link: queue.link(), payload: &[7; 20] },
        Content::Drop { flow: ipv6, queue, cause: DropCause { codes: DropCodes::Sflow, code: 259 } },
        Content::Queue {
            queue,
            sample: QueueSample {
                occupancy: Some(5),
                congestion: None,
                peak: 6,
                flow: Some(ipv6),
                cell_size: 65_536,
                clock: NonZeroU32::new(9),
            },
        },
        Content::QueueSilent { queue, peak: 6 },
        Content::FlowCounts { flow: ipv6, numbers: &[[7; 8]; 18] },
        Content::PortCounts { queue, numbers: &[[7; 8]; 6] },
        culprit(Counted::Flow(ipv6)),
        culprit(Counted::Group(Group::new(Grouping::Destination, ipv4().dst_ip()))),
        culprit(Counted::Group(Group::new(Grouping::SourcePrefix, ipv6.src_ip()))),
        Content::Packet {
            flow: ipv6,
            stamps: PacketStamps { sink: Some(7), nanoseconds_per_tick: 1000, len: 64, ..Default::default() },
        },
        Content::Link { link: LinkKey::new(7, None), utilization: 50 },
        Content::Statistics { rows: &[7; MAX_STATISTICS_LEN] },
    ] {
        let mut body = emitted(&record(content));
        assert_eq!(Record::parse(&body, &mut Default::default()), Some(record(content)));
        assert_eq!(Record::parse(&body[..record(content).shape().len - 4], &mut Default::default()), None);
        for _ in 0..5_000 {
            body[random.usize(..50)] = random.u8(..40);
            Record::parse(&body, &mut Default::default());
        }
    }
}
