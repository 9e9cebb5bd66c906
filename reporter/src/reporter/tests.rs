//! The short cuts against the full parser, on reports of every version and layout.

use std::net::IpAddr;

use fastrand::Rng;
use hopscope_wire::frame::{TCP, UDP};
use hopscope_wire::int::{LocalReport, UsualReport};

use super::*;

const FLOWS: u32 = 6;

/// What all reports of one network have in common.
#[derive(Debug)]
struct Network {
    /// This and the next are 0 for 0.5.
    report_version: u8,
    int_version: Option<u8>,
    /// Bits 0 to 7, and any later ones.
    instructions: u16,
    /// Whether the reporting switch puts its own hop in the report's header.
    has_local: bool,
    tags: u16,
    is_ipv6: bool,
}

#[derive(Clone, Copy)]
struct Visit {
    node: u32,
    ports: u32,
    latency: u32,
    queue: u32,
    times: [u64; 2],
    utilization: u32,
}

fn put(out: &mut Vec<u8>, words: impl IntoIterator<Item = u32>) {
    out.extend(words.into_iter().flat_map(u32::to_be_bytes));
}

/// Nearly always no news, and now and then any of the values that need care.
fn visit(random: &mut Rng, flow: u32, at: u32, states_latency: bool) -> Visit {
    let mut value = |usual: std::ops::Range<u32>, odd: &[u32]| match random.u8(..80) {
        0 => *random.choice(odd).unwrap(),
        _ => random.u32(usual),
    };
    let node = 1 + at * 2 + flow % 2;
    let (ingress, latency) =
        (value(9000..99_000, &[0, u32::MAX - 20, u32::MAX]), value(31..45, &[0, 90_001, 4_294_968, 1 << 31]));
    let egress = ingress.wrapping_add(latency);
    let (egress, high) =
        (value(egress.min(u32::MAX - 1)..egress.saturating_add(1), &[0, u32::MAX]), value(0..1, &[7]));
    let queue_id = (flow % 3) << 24;
    Visit {
        node: value(node..node + 1, &[u32::MAX, 99]),
        ports: value(0x1_0002..0x1_0003, &[u32::MAX, 0xffff, 3]),
        latency: if states_latency { value(latency..latency + 1, &[u32::MAX]) } else { u32::MAX },
        queue: value(queue_id..queue_id + 40, &[u32::MAX, queue_id + 2000, queue_id + 0xff_fffe]),
        times: [ingress.into(), u64::from(high) << 32 | u64::from(egress)],
        utilization: value(20..25, &[u32::MAX, 90]),
    }
}

impl Visit {
    /// The fields of the instruction bits, as a version of INT lays them out.
    fn words(self, version: u8, instructions: u16) -> Vec<u32> {
        let time = |time: u64| [(time >> 32) as u32, time as u32][usize::from(version < 2)..].to_vec();
        let bit_6 = if version == 0 {
            vec![self.queue & 0xff00_0001]
        } else {
            vec![70_000, 70_001 + self.latency % 2]
        };
        let front = [self.node, self.ports, self.latency, self.queue].map(|word| vec![word]);
        let rest = [time(self.times[0]), time(self.times[1]), bit_6, vec![self.utilization]];
        let fields = front.into_iter().chain(rest).chain(std::iter::repeat_n(vec![5], 8));
        (0..)
            .zip(fields)
            .filter(|(bit, _)| instructions << bit >> 15 != 0)
            .flat_map(|(_, words)| words)
            .collect()
    }
}

impl Network {
    fn random(random: &mut Rng) -> Self {
        let int_version = random.choice([Some(0), Some(1), Some(1), Some(2), Some(2), None]).unwrap();
        let any = random.u16(..) & 0xff00;
        Self {
            report_version: random.u8(..3),
            int_version,
            instructions: random
                .choice([0xff00, 0xfc00, 0xa000, 0xf001, any | 0x8000, any | 0x8000, any | 0x100])
                .unwrap(),
            has_local: int_version.is_none() || random.u8(..4) == 0,
            tags: random.choice([0, 0, 1, 2]).unwrap(),
            is_ipv6: random.u8(..3) == 0,
        }
    }

    fn telemetry(&self, visits: &[Visit], protocol: u8, port: u32) -> Vec<u32> {
        let Some(version) = self.int_version else { return Vec::new() };
        let stack = Vec::from_iter(visits.iter().rev().flat_map(|it| it.words(version, self.instructions)));
        let (words, count, bitmap) =
            (stack.len() as u32, visits.len() as u32, u32::from(self.instructions) << 16);
        let (hop_words, tail) = (words / count, u32::from(protocol) << 24 | port << 8);
        let header = match version {
            0 => vec![1 << 24 | (words + 4) << 8, hop_words << 16 | 16 << 8 | count, bitmap],
            1 => vec![1 << 24 | (words + 3) << 8, 1 << 28 | hop_words << 8, bitmap],
            _ => vec![
                (0x10 | (count % 3) << 2) << 24 | (words + 3) << 16 | port,
                2 << 28 | hop_words << 8,
                bitmap,
                0,
            ],
        };
        [header, stack, Vec::from_iter((version == 0).then_some(tail))].concat()
    }

    fn datagram(&self, random: &mut Rng, sequence: u32) -> Vec<u8> {
        let (flow, mut out) = (random.u32(..FLOWS), Vec::new());
        let (protocol, port) = [(TCP, 443), (UDP, 53), (UDP, 4791)][flow as usize % 3];
        let states_latency = self.tags != 1;
        let visits = Vec::from_iter(
            (0..[1, 2, 3, 5, 5, 15][flow as usize]).map(|at| visit(random, flow, at, states_latency)),
        );
        let at = if self.int_version.is_some() { 15 } else { random.u32(..3) };
        let own = visit(random, flow, at, states_latency);
        // A postcard's flow may have stacks too.
        let is_stacked = self.int_version.is_some() && !(self.has_local && random.u8(..3) == 0);

        let (local, [ingress, egress]) = (u32::from(self.has_local), own.times.map(|time| time as u32));
        match self.report_version {
            0 => put(&mut out, [local << 25 | 0x20_0000, sequence, ingress]),
            1 => put(&mut out, [0x1400_0040 + local * 0x051e_8000, own.node, sequence, ingress]),
            _ => put(
                &mut out,
                [2 << 28 | sequence, own.node, 0x1300_0020 + local * 0xa00, local * 0x7f00_0000, 0],
            ),
        }
        match self.report_version {
            _ if !self.has_local => {}
            0 => put(&mut out, [own.node, own.ports, own.queue, egress]),
            1 => put(&mut out, [own.ports, own.latency, own.queue, egress, own.utilization]),
            _ => put(&mut out, own.words(2, 0x7f00)),
        }
        out.extend([0; 12]);
        put(&mut out, (0..self.tags).map(|tag| 0x8100_0000 | u32::from(tag + 7)));
        let (len, protocol_word, marks) =
            (random.u32(100..1500), u32::from(protocol), random.choice([0, 0, 0, 3]).unwrap());
        if self.is_ipv6 {
            out.extend([0x86, 0xdd]);
            put(
                &mut out,
                [
                    6 << 28 | marks << 20,
                    len << 16 | protocol_word << 8 | (64 - at),
                    0x2001_0db8,
                    0,
                    0,
                    flow,
                    0x2001_0db8,
                    1,
                    0,
                    9,
                ],
            );
        } else {
            out.extend([0x08, 0]);
            put(
                &mut out,
                [
                    0x45 << 24 | marks << 16 | len,
                    sequence << 16,
                    (64 - at) << 24 | protocol_word << 16,
                    0xc000_0200 + flow,
                    0xc633_6409,
                ],
            );
        }
        put(
            &mut out,
            [4000 << 16 | port, 0, 0, 0x5010_ffff, 0].into_iter().take(if protocol == TCP { 5 } else { 2 }),
        );
        if is_stacked {
            put(&mut out, self.telemetry(&visits, protocol, port));
        }
        put(&mut out, [0x0a00_ffff, 17, sequence, 0]);
        if random.u8(..20) == 0 {
            let at = random.usize(..out.len().min(130));
            out[at] = [out[at] ^ 1 << random.u8(..8), 0, 0xff][random.usize(..3)];
            out.truncate(random.usize(..4 * out.len()));
        }
        out
    }
}

fn take_output(reporter: &mut Reporter) -> Vec<Vec<u8>> {
    let packets = reporter.output().iter().flat_map(PacketBatch::packets).map(Vec::from).collect();
    reporter.output().iter_mut().for_each(PacketBatch::clear);
    packets
}

#[test]
fn the_short_cuts_send_what_the_full_parser_sends() {
    const REPORTS: u32 = 400;
    let (mut random, sender) = (Rng::with_seed(1), IpAddr::from([192, 0, 2, 200]));
    let (mut quick, mut filtered) = ([[0; 4]; 3], 0);
    for round in 0..200 {
        let network = Network::random(&mut random);
        let config = ReporterConfig {
            time_unit: random.choice([TimeUnit::Ns, TimeUnit::Ns, TimeUnit::Us]),
            cell_size: random.choice([None, None, Some(1), Some(80)]).unwrap(),
            ..ReporterConfig::default()
        };
        // The setting means nothing to these reports, but no short cut allows it.
        let slow = ReporterConfig { source_only_words: Some(0), ..config.clone() };
        let mut both = [config, slow].map(|config| Reporter::new(&config, Rules::default(), 1));
        both.iter_mut().for_each(|it| it.keep_statistics(&StatisticsConfig { enabled: round % 8 > 0 }));
        both[0].vectors.take_if(|_| round % 5 == 0);
        // While flows wait to be looked up, records are numbered in another order.
        let (batch, format) = (if round % 4 == 1 { 50 } else { 1 }, Format::default());
        for sequence in 1..=REPORTS {
            let (time, datagram) =
                (Timestamp(u64::from(sequence) * 40_000_000), network.datagram(&mut random, sequence));
            let is_usual =
                UsualReport::parse(&datagram).or_else(|| UsualReport::parse_roce(&datagram)).is_some();
            let is_quick = is_usual || LocalReport::parse(&datagram, || Some(&format)).is_some();
            quick[usize::from(network.report_version)][usize::from(network.int_version.unwrap_or(3))] +=
                u32::from(is_quick);
            both.iter_mut().for_each(|reporter| reporter.receive(time, sender, &datagram));
            if sequence % 50 == 0 {
                both.iter_mut().for_each(|reporter| _ = reporter.tick(time));
            }
            if sequence == REPORTS {
                both.iter_mut().for_each(Reporter::flush_statistics);
            }
            if sequence % batch == 0 {
                let [fast, slow] = both.each_mut().map(take_output);
                let is_same = if batch == 1 { fast == slow } else { fast.len() == slow.len() };
                assert!(
                    is_same,
                    "round {round}, report {sequence}, {network:?}: {datagram:02x?}\n{fast:02x?}\n{slow:02x?}"
                );
            }
        }
        let [fast, slow] = both.each_mut().map(Reporter::ledger);
        assert_eq!(format!("{fast:?}"), format!("{slow:?}"), "round {round}, {network:?}");
        filtered += fast.reporter.unwrap().reports_filtered;
    }
    assert!(quick.as_flattened().iter().all(|count| *count > REPORTS), "{quick:?}");
    assert!(filtered > 30_000, "{filtered}");
}
