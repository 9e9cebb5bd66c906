//! Messages of RFC 5424, over UDP (RFC 5426) or over TCP with octet counting (RFC 6587).

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use hopscope_model::Severity;

use super::alert::{Notice, Status};
use super::receiver::{TIMEOUT, address_of};

const DEFAULT_PORT: u16 = 514;
const FACILITY_DAEMON: u8 = 3;
/// What every server should take, and what no IPv6 link splits.
const TCP_BYTES: usize = 2048;
const UDP_BYTES: usize = 1180;
/// For word that nothing listens on a UDP port.
const WAIT_FOR_ICMP: Duration = Duration::from_millis(200);

pub struct Syslog {
    address: String,
    is_tcp: bool,
}

pub fn host_name() -> Option<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().to_owned();
    (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)))
        .then_some(name)
}

/// The sentence is cut to fit. Structured data of our own would need an enterprise number.
pub fn message(notice: &Notice, max_bytes: usize) -> String {
    let (severity, status) = match (notice.status, notice.subject.severity) {
        (Status::Firing, Severity::Critical) => (2, "firing"),
        (Status::Firing, Severity::Warning) => (4, "firing"),
        (Status::Firing, Severity::Info) => (6, "firing"),
        _ => (5, "resolved"),
    };
    // Six decimals at most.
    let (time, host) = (notice.time.to_string(), host_name().unwrap_or("-".into()));
    let head = format!(
        "<{}>1 {time:.26}Z {host} hopscope {} {status} [origin software=\"hopscope\" swVersion=\"{}\"] \u{feff}{}: ",
        8 * FACILITY_DAEMON + severity,
        std::process::id(),
        env!("CARGO_PKG_VERSION"),
        notice.headline(),
    );
    let (sentence, tail) = (notice.sentence(), format!(" {} alert={}", notice.subject.link, notice.id));
    let room = sentence.floor_char_boundary(max_bytes.saturating_sub(head.len() + tail.len()));
    [&head, &sentence[..room], &tail].concat()
}

/// Silence is no failure: neither transport has an answer.
fn await_objection(outcome: io::Result<usize>) -> io::Result<()> {
    match outcome {
        Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => Err(error),
        _ => Ok(()),
    }
}

impl Syslog {
    pub fn at(text: &str) -> Option<Self> {
        let uri = address_of(text).filter(|uri| uri.path() == "/" && !text.contains(['@', '?']))?;
        let scheme = uri.scheme_str()?.to_lowercase();
        let address = format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(DEFAULT_PORT));
        ["tcp", "udp"].contains(&&*scheme).then_some(Self { address, is_tcp: scheme == "tcp" })
    }

    /// Tries each address that the name has now.
    pub fn send(&self, notice: &Notice) -> io::Result<()> {
        let send = if self.is_tcp { by_tcp } else { by_udp };
        let none = Err(io::Error::other("its name has no address"));
        self.address
            .to_socket_addrs()?
            .fold(none, |outcome, address| outcome.or_else(|_| send(address, notice)))
    }
}

/// A write to an old connection can succeed after its server has gone. So each message has its own, which the server
/// closes in good order only once it has read all of it.
fn by_tcp(address: SocketAddr, notice: &Notice) -> io::Result<()> {
    let (mut stream, message) = (TcpStream::connect_timeout(&address, TIMEOUT)?, message(notice, TCP_BYTES));
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("{} {message}", message.len()).as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    await_objection(stream.read(&mut [0]))
}

fn by_udp(address: SocketAddr, notice: &Notice) -> io::Result<()> {
    let socket = match address {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    socket.connect(address)?;
    socket.set_read_timeout(Some(WAIT_FOR_ICMP))?;
    socket.send(message(notice, UDP_BYTES).as_bytes())?;
    await_objection(socket.recv(&mut [0]))
}
