//! The built-in responder, against packets from Linux's Soft-RoCE and a ConnectX NIC, and against faults.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::sync::Arc;

use hopscope_collector::{BuiltInResponder, QueuePairSettings, Region};
use hopscope_wire::control::Requester;
use hopscope_wire::roce::{IcrcPath, Operation, Packet, Psn, ROCE_PORT, icrc, syndrome};
use hopscope_wire::{PacketBatch, Train};

const RESPONDER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const REQUESTER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 3), ROCE_PORT);
const BASE: u64 = 0x1000_0000;
const SIZE: u64 = 1 << 20;
const RKEY: u32 = 0x22f;

struct Frame {
    ip: [u8; 20],
    udp: [u8; 8],
    payload: Vec<u8>,
}

impl Frame {
    fn end(&self, address_at: usize, port_at: usize) -> SocketAddrV4 {
        let address: [u8; 4] = self.ip[address_at..][..4].try_into().unwrap();
        SocketAddrV4::new(address.into(), u16::from_be_bytes([self.udp[port_at], self.udp[port_at + 1]]))
    }

    fn source(&self) -> SocketAddrV4 {
        self.end(12, 0)
    }
}

fn captured(name: &str) -> Option<Vec<Frame>> {
    let Some(folder) = std::env::var_os("HOPSCOPE_CAPTURES").filter(|folder| !folder.is_empty()) else {
        assert!(std::env::var_os("CI").is_none_or(|ci| ci != "true"), "HOPSCOPE_CAPTURES must be set in CI");
        // Not `eprintln!`, which the test runner would swallow.
        let _ = writeln!(std::io::stderr(), "NOT TESTED: {name}, as HOPSCOPE_CAPTURES is not set");
        return None;
    };
    let file = std::fs::read(Path::new(&folder).join(name)).unwrap();
    let frame = |bytes: &[u8]| Frame {
        ip: bytes[14..34].try_into().unwrap(),
        udp: bytes[34..42].try_into().unwrap(),
        payload: bytes[42..].to_vec(),
    };
    Some(pcap_parser::parse_pcap(&file).unwrap().1.blocks.iter().map(|block| frame(block.data)).collect())
}

#[test]
fn icrcs_computed_by_linux_and_by_hardware_pass() {
    for (name, count) in [("rxe-reference.pcap", 18), ("rocev2-cnp-connectx4.pcap", 1)] {
        let Some(frames) = captured(name) else { return };
        assert_eq!(frames.len(), count);
        for mut frame in frames {
            let (packet, stated) = frame.payload.split_last_chunk().unwrap();
            assert_eq!(icrc(frame.ip, frame.udp, packet).to_le_bytes(), *stated);
            // As a socket shows it, without the IPv4 identification.
            let mut path = IcrcPath::new(frame.source(), frame.end(16, 2));
            assert!(path.verify(&frame.payload));
            frame.payload[11] ^= 1;
            assert!(!path.verify(&frame.payload));
        }
    }
}

struct Bench {
    responder: BuiltInResponder,
    region: Arc<Region>,
}

impl Bench {
    fn new(number: u32, peer_number: u32, first_psn: u32, receives: u32) -> Self {
        let (mut responder, region) =
            (BuiltInResponder::new(RESPONDER, receives), Arc::new(Region::new(SIZE as usize).unwrap()));
        responder.register(region.clone(), BASE, RKEY);
        let requester = Requester { address: *REQUESTER.ip(), queue_pair: peer_number };
        responder.connect(QueuePairSettings { number, requester, first_psn, mtu: 1024 });
        Self { responder, region }
    }

    fn exchange(&mut self, from: SocketAddrV4, payload: &[u8]) -> Option<Vec<u8>> {
        self.responder.replies().clear();
        self.responder.receive(from, Train::single(payload), |_, _, _| {});
        self.responder.replies().packets().next().map(<[u8]>::to_vec)
    }

    /// The reply's syndrome and sequence number.
    fn request(&mut self, psn: u32, operation: Operation<'_>) -> Option<(u8, Psn)> {
        let reply = self.exchange(REQUESTER, &signed(psn, operation))?;
        assert!(IcrcPath::new(SocketAddrV4::new(RESPONDER, ROCE_PORT), REQUESTER).verify(&reply));
        let Packet { operation: Operation::Acknowledge { syndrome, .. }, psn, .. } =
            Packet::parse(&reply).unwrap()
        else {
            panic!("not an acknowledgement");
        };
        Some((syndrome, psn))
    }

    fn word(&self, offset: usize) -> [u8; 8] {
        let mut word = [0; 8];
        self.region.read(offset, &mut word);
        word
    }
}

fn signed(psn: u32, operation: Operation<'_>) -> Vec<u8> {
    let mut batch = PacketBatch::default();
    Packet { queue_pair: 45, psn: Psn::new(psn), ack_requested: true, operation }.append_to(&mut batch);
    IcrcPath::new(REQUESTER, SocketAddrV4::new(RESPONDER, ROCE_PORT)).sign(&mut batch);
    batch.packets().next().unwrap().to_vec()
}

fn write(address: u64, data: &[u8]) -> Operation<'_> {
    Operation::Write { address, rkey: RKEY, immediate: None, data }
}

#[test]
fn soft_roces_requests_get_the_replies_that_soft_roce_gave() {
    let Some(frames) = captured("rxe-reference.pcap") else { return };
    let mut benches = [Bench::new(45, 30, 100, 1), Bench::new(46, 31, 200, 0), Bench::new(48, 33, 400, 0)];
    for (exchange, bench) in frames.chunks(2).zip([0, 0, 0, 0, 0, 0, 1, 2]) {
        let mut reply = benches[bench].exchange(exchange[0].source(), &exchange[0].payload).unwrap();
        // Unlike NICs, Soft-RoCE leaves MigReq clear.
        reply[1] ^= 0x40;
        // The ICRCs differ with the source port and the IPv4 identification.
        assert_eq!(reply[..reply.len() - 4], exchange[1].payload[..exchange[1].payload.len() - 4]);
    }
    let memory = [0x00, 0x10, 0x28, 0x40, 0x60].map(|offset| benches[0].word(offset));
    assert_eq!(
        memory,
        [
            [1, 2, 3, 4, 5, 6, 7, 8],
            [1, 2, 3, 4, 5, 0, 0, 0],
            [9, 10, 11, 12, 13, 14, 15, 16],
            12_u64.to_ne_bytes(),
            [0; 8]
        ]
    );
}

#[test]
fn a_gap_gets_one_nak_and_a_duplicate_is_confirmed_but_not_written() {
    let mut bench = Bench::new(45, 30, 0xff_ffff, 0);
    assert_eq!(bench.request(0xff_ffff, write(BASE, &[1; 8])), Some((syndrome::ACK, Psn::new(0xff_ffff))));
    assert_eq!(bench.request(1, write(BASE, &[2; 8])), Some((syndrome::SEQUENCE_ERROR, Psn::new(0))));
    assert_eq!(bench.request(2, write(BASE, &[3; 8])), None);
    assert_eq!(bench.request(0xff_fff0, write(BASE, &[4; 8])), Some((syndrome::ACK, Psn::new(0xff_ffff))));
    assert_eq!(bench.word(0), [1; 8]);
    assert_eq!(bench.request(0, write(BASE + 3, &[5; 2])), Some((syndrome::ACK, Psn::new(0))));
    assert_eq!(bench.word(0), [1, 1, 1, 5, 5, 1, 1, 1]);
}

#[test]
fn a_repeated_atomic_is_answered_from_memory_until_sixteen_more_have_passed() {
    let (mut bench, add) =
        (Bench::new(45, 30, 0, 0), Operation::FetchAdd { address: BASE, rkey: RKEY, amount: 1 });
    (0..17).for_each(|psn| assert!(bench.request(psn, add).is_some()));
    assert_eq!((bench.request(1, add), bench.request(0, add)), (Some((syndrome::ACK, Psn::new(1))), None));
    assert_eq!(bench.word(0), 17_u64.to_ne_bytes());
}

#[test]
fn a_bad_key_range_or_length_is_refused_and_stops_the_queue_pair() {
    for (operation, expected) in [
        (
            Operation::Write { address: BASE, rkey: RKEY + 1, immediate: None, data: &[1; 8] },
            syndrome::ACCESS_ERROR,
        ),
        (write(BASE - 1, &[1; 8]), syndrome::ACCESS_ERROR),
        (write(BASE + SIZE - 7, &[1; 8]), syndrome::ACCESS_ERROR),
        (write(u64::MAX - 3, &[1; 8]), syndrome::ACCESS_ERROR),
        (write(BASE, &[1; 1028]), syndrome::INVALID_REQUEST),
        (Operation::FetchAdd { address: BASE + 4, rkey: RKEY, amount: 1 }, syndrome::INVALID_REQUEST),
        (Operation::Invalid, syndrome::INVALID_REQUEST),
    ] {
        let mut bench = Bench::new(45, 30, 7, 0);
        assert!(bench.request(7, write(BASE + SIZE - 8, &[0; 8])).is_some());
        assert_eq!(bench.request(8, operation), Some((expected, Psn::new(8))), "{operation:?}");
        assert_eq!(bench.request(8, write(BASE, &[1; 8])), None);
        assert_eq!((bench.word(0), bench.word(SIZE as usize - 8)), ([0; 8], [0; 8]));
    }
}

#[test]
fn damaged_or_foreign_packets_are_dropped_in_silence_and_counted() {
    let (mut bench, good) = (Bench::new(45, 30, 0, 0), signed(0, write(BASE, &[1; 8])));
    let mut damaged = good.clone();
    damaged[30] ^= 1;
    assert_eq!(bench.exchange(REQUESTER, &damaged), None);
    (0..good.len()).for_each(|len| assert_eq!(bench.exchange(REQUESTER, &good[..len]), None));
    assert_eq!(bench.exchange(SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 4), ROCE_PORT), &good), None);
    let rejected = bench.responder.ledger().rejected;
    assert_eq!(
        (rejected["bad_icrc"], rejected["wrong_sender"], bench.word(0)),
        (1 + good.len() as u64, 1, [0; 8])
    );
}
