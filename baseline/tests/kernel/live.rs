//! On a veth pair, in a network namespace of the test's own thread.

use std::net::UdpSocket;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::time::SystemTime;

use hopscope_baseline::{Setup, XdpCollector, XdpError, XdpPort};
use hopscope_model::{Reason, Span, Timestamp};
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, bind, send, socket};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::packets::*;
use crate::support::{Inbox, eventually, loaded, missing};

const INTERFACE: &str = "collector";

/// The far end of the pair.
struct Switch(OwnedFd);

impl Switch {
    fn new() -> Option<Self> {
        if let Err(error) = unshare(CloneFlags::CLONE_NEWNET) {
            missing(format!("cannot make a network namespace: {error}"));
            return None;
        }
        for command in [
            "link add collector numrxqueues 2 numtxqueues 2 type veth peer name switch numrxqueues 2 numtxqueues 2",
            "address add 10.0.0.2/24 dev collector",
            "link set collector up",
            "link set switch up",
        ] {
            assert!(Command::new("ip").args(command.split(' ')).status().unwrap().success());
        }
        eventually(|| link("switch").contains("state UP"));
        let mut interfaces =
            nix::ifaddrs::getifaddrs().unwrap().filter(|found| found.interface_name == "switch");
        let address = interfaces.find_map(|found| found.address?.as_link_addr().copied()).unwrap();
        let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None).unwrap();
        bind(socket.as_raw_fd(), &address).unwrap();
        Some(Self(socket))
    }

    fn send(&self, frame: &[u8]) {
        // A veth's own short queue refuses what a busy machine has no time for.
        eventually(|| send(self.0.as_raw_fd(), frame, MsgFlags::empty()).is_ok());
    }

    /// Checks that a datagram with a right IP checksum reaches a socket on the collector's side.
    fn reaches_socket(&self, port: u16, payload: &[u8]) {
        let host = UdpSocket::bind(("10.0.0.2", port)).unwrap();
        host.set_nonblocking(true).unwrap();
        let ends = ("10.0.0.1:1234".parse().unwrap(), format!("10.0.0.2:{port}").parse().unwrap());
        let headers = hopscope_wire::frame::udp_frame_headers(ends.0, ends.1, 0, payload.len());
        self.send(&[&[0xff; 6], &headers[6..], payload].concat());
        let mut received = [0; 256];
        eventually(|| host.recv(&mut received).is_ok_and(|len| &received[..len] == payload));
    }
}

fn link(name: &str) -> String {
    String::from_utf8(Command::new("ip").args(["link", "show", name]).output().unwrap().stdout).unwrap()
}

fn a_report() -> Vec<u8> {
    report_1_0(&carrying(4000, &int_1_0(NODE, &[&[1], &[2]])))
}

#[test]
fn the_collector_takes_reports_from_an_interface_and_leaves_it_as_it_was() {
    let (inbox, mut setup) = (Inbox::default(), Setup::default());
    setup.detect.expiry = Some(Span::from_millis(50));
    let Some((mut collector, switch)) = loaded(XdpCollector::new(&setup, inbox.sink())).zip(Switch::new())
    else {
        return;
    };
    assert!(matches!(collector.attach("absent"), Err(XdpError::NoInterface(_))));
    collector.attach(INTERFACE).unwrap();
    assert!(link(INTERFACE).contains(" xdp "), "it is not in the driver");
    let second = XdpCollector::new(&setup, drop).unwrap().attach(INTERFACE);
    assert!(matches!(second, Err(XdpError::InterfaceTaken(_))), "{second:?}");

    let (began, mut events) = (Timestamp::from(SystemTime::now()), Vec::new());
    switch.send(&delivered(&a_report()));
    switch.reaches_socket(53, b"other traffic");
    eventually(|| {
        collector.poll().unwrap();
        events.extend(inbox.take());
        events.len() == 2
    });
    assert_eq!([events[0].reason, events[1].reason], [Reason::New, Reason::Expired]);
    assert!((began - Span::from_secs(1)..SystemTime::now().into()).contains(&events[0].time));
    assert_eq!(collector.ledger().unwrap().reports_decoded, 1);

    drop(collector);
    switch.reaches_socket(REPORT_PORT, &a_report());
}

#[test]
fn reports_can_go_on_to_a_socket_as_well() {
    let mut setup = Setup::default();
    setup.config.pass_reports = true;
    let Some((mut collector, switch)) = loaded(XdpCollector::new(&setup, drop)).zip(Switch::new()) else {
        return;
    };
    collector.attach(INTERFACE).unwrap();
    switch.reaches_socket(REPORT_PORT, &a_report());
    assert_eq!(collector.ledger().unwrap().reports_decoded, 1);
}

#[test]
fn af_xdp_gets_reports_with_a_zero_checksum_from_every_queue_and_counts_its_drops() {
    const FRAMES: u32 = 64;
    let Some(switch) = Switch::new() else { return };
    let Some(mut ports) = loaded(XdpPort::bind(INTERFACE, Setup::default().listen, FRAMES)) else { return };
    assert_eq!(ports.len(), 2);
    let send = |number: u16| {
        switch.send(&ethernet(&[], &ipv4(17, &udp(number, REPORT_PORT, &number.to_be_bytes()))))
    };
    let mut received = [Vec::new(), Vec::new()];
    let mut receive = |ports: &mut [XdpPort]| {
        for (port, numbers) in ports.iter_mut().zip(&mut received) {
            let visit = |_, sender: std::net::SocketAddr, train: hopscope_wire::Train<'_>| {
                assert_eq!(
                    (sender.ip().to_string(), train.bytes),
                    ("10.0.0.1".into(), &sender.port().to_be_bytes()[..])
                );
                numbers.push(sender.port());
            };
            port.receive(visit).unwrap();
        }
        received.each_ref().map(|numbers| numbers.len() as u64)
    };
    let drops = |ports: &[XdpPort]| ports.iter().map(|port| port.kernel_drops().unwrap()).sum::<u64>();

    // Many times as many as there are frames, so each is used again.
    for number in 1..=500 {
        send(number);
        eventually(|| receive(&mut ports).iter().sum::<u64>() == u64::from(number));
    }
    assert!(receive(&mut ports).iter().all(|count| *count > FRAMES.into()));
    assert_eq!(drops(&ports), 0);
    switch.reaches_socket(53, b"other traffic");

    (501..=1000).for_each(send);
    eventually(|| receive(&mut ports).iter().sum::<u64>() + drops(&ports) == 1000);
    assert!(drops(&ports) > 0);

    drop(ports);
    assert!(!link(INTERFACE).contains("xdp"));
}

#[test]
fn af_xdp_joins_jumbo_frames_and_tells_when_each_arrived() {
    let Some(switch) = Switch::new() else { return };
    for name in [INTERFACE, "switch"] {
        assert!(Command::new("ip").args(["link", "set", name, "mtu", "9000"]).status().unwrap().success());
    }
    let Some(mut ports) = loaded(XdpPort::bind(INTERFACE, Setup::default().listen, 64)) else { return };
    ports[0].poll_driver().unwrap();
    // Enough for every frame to be used again, on both queues.
    for (number, len) in (1..).zip([8972, 100, 3900, 8000, 1].repeat(30)) {
        let (payload, before) = (Vec::from_iter((0..len).map(|at: u16| (at % 251) as u8)), Timestamp::now());
        switch.send(&ethernet(&[], &ipv4(17, &udp(number, REPORT_PORT, &payload))));
        eventually(|| {
            let mut waiting = Vec::from_iter(ports.iter().map(|port| PollFd::new(port, PollFlags::IN)));
            poll(&mut waiting, Some(&Timespec::default())).unwrap() > 0
        });
        let (after, mut received) = (Timestamp::now(), Vec::new());
        std::thread::sleep(std::time::Duration::from_millis(2));
        for port in &mut ports {
            port.receive(|time, _, train| received.push((time, train.bytes.to_vec()))).unwrap();
        }
        let [(time, bytes)] = &received[..] else { panic!("{} for {len} bytes", received.len()) };
        let slack = Span::from_micros(500);
        assert!(*bytes == payload && (before - slack..after + slack).contains(time), "{len} bytes at {time}");
    }
}
