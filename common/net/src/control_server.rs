//! The collector's end of the control connections, and the counts that its peers send.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hopscope_detect::DetectConfig;
use hopscope_model::ledger::Ledger;
use hopscope_wire::control::{CONTROL_VERSION, Descriptor, Reply, Request, Requester, Role};
use hopscope_wire::orders::{MAX_RECORDING_MIB, Orders, Recording};
use parking_lot::Mutex;

use crate::lines::Lines;
use crate::{ControlConfig, Secret};

const MAX_CONNECTIONS: usize = 512;
/// Past this many, the counts of departed processes are kept only as a sum.
const MAX_PROCESSES: usize = 2 * MAX_CONNECTIONS;
/// Peers send their counts four times a second or more.
const LEAST_SILENCE: Duration = Duration::from_secs(1);
const MAX_HELLO_LEN: u64 = 4096;
const MAX_COUNTS_LEN: u64 = 4 << 20;

pub trait ControlHost: Send + Sync + 'static {
    fn rules(&self) -> DetectConfig;
    fn open_queue_pair(&self, requester: Requester) -> Result<Descriptor, String>;
    /// The reply to its counts.
    fn news_for_translator(&self) -> Result<Reply, String>;
    /// For a reporter, if they have changed since the revision `known`, which starts at 0.
    fn orders_since(&self, known: &mut u64) -> Option<Orders>;
    /// `reading` is the JSON of the settings by which its reports are read.
    fn take_recording(&self, recording: Recording, reading: &str);
}

#[derive(Default)]
struct Peers {
    processes: BTreeMap<u64, Process>,
    long_departed: Ledger,
    translator: Option<SocketAddr>,
    status: PeerStatus,
    /// Rises with new rules, and with each queue pair: whatever reporters sent before it may not have arrived.
    generation: u64,
    refused: u64,
}

/// The arrays are of reporters, then translators.
#[derive(Clone, Default)]
pub struct PeerStatus {
    pub connected: [u64; 2],
    pub departures: [u64; 2],
    /// The sum of each process's first counts, which are of the time before it came.
    pub inherited: Ledger,
    /// The last word of a peer that has since fallen silent and then spoken again or left. The earliest, of several.
    pub silent_since: Option<Instant>,
}

#[derive(Default)]
struct Process {
    connections: u32,
    last_counted: Option<Instant>,
    ledger: Ledger,
}

#[derive(Clone)]
pub struct ControlServer {
    address: SocketAddr,
    peers: Arc<Mutex<Peers>>,
}

struct Service<H> {
    host: H,
    token: Option<Secret>,
    peers: Arc<Mutex<Peers>>,
}

impl ControlServer {
    /// Serves until the process ends.
    pub fn start(config: &ControlConfig, host: impl ControlHost) -> io::Result<Self> {
        let listener = TcpListener::bind(config.listen)?;
        let server = Self { address: listener.local_addr()?, peers: Arc::default() };
        let service = Arc::new(Service { host, token: config.token.clone(), peers: server.peers.clone() });
        thread::Builder::new().name("control".into()).spawn(move || {
            loop {
                match listener.accept() {
                    Ok((stream, peer)) if Arc::strong_count(&service) <= MAX_CONNECTIONS => {
                        let service = service.clone();
                        let _ = thread::Builder::new()
                            .name("control-peer".into())
                            .spawn(move || service.serve(stream, peer));
                    }
                    Ok((_, peer)) => {
                        service.peers.lock().refused += 1;
                        tracing::warn!(
                            "refused {peer}: there are {MAX_CONNECTIONS} control connections already"
                        );
                    }
                    // Out of descriptors, most likely.
                    Err(_) => thread::sleep(Duration::from_millis(100)),
                }
            }
        })?;
        Ok(server)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Reporters then send every key again, which brings what they last sent back in step with what was exported.
    pub fn send_rules_again(&self) {
        self.peers.lock().generation += 1;
    }

    pub fn connections_refused(&self) -> u64 {
        self.peers.lock().refused
    }

    pub fn has_translator(&self) -> bool {
        self.peers.lock().translator.is_some()
    }

    /// Each silence is told once.
    pub fn take_peer_status(&self) -> PeerStatus {
        let status = &mut self.peers.lock().status;
        PeerStatus { silent_since: status.silent_since.take(), ..status.clone() }
    }

    /// The sum of all that reporters and translators have sent.
    pub fn peer_ledger(&self) -> Ledger {
        let peers = self.peers.lock();
        let mut sum = peers.long_departed.clone();
        peers.processes.values().for_each(|process| sum.absorb(&process.ledger));
        sum
    }
}

impl<H: ControlHost> Service<H> {
    fn serve(&self, stream: TcpStream, peer: SocketAddr) {
        let Ok(mut lines) = Lines::new(stream) else { return };
        let admission = lines
            .receive(MAX_HELLO_LEN)
            .map_err(|error| error.to_string())
            .and_then(|hello| self.admit(hello, peer));
        let (process, role) = match admission {
            Ok(admitted) => admitted,
            Err(error) => {
                self.peers.lock().refused += 1;
                // The peer logs why, once; it would be said here at every retry.
                tracing::debug!("refused a control connection from {peer}: {error}");
                return drop(lines.send(&Reply::Refused { error }));
            }
        };
        let name = if role == Role::Reporter { "reporter" } else { "translator" };
        tracing::info!("a {name} connected from {peer}");
        let Err(error) = self.converse(&mut lines, process, role);
        tracing::info!("the {name} at {peer} left: {error}");
        let mut peers = self.peers.lock();
        peers.refused += u64::from(error.kind() == io::ErrorKind::InvalidData);
        peers.depart(process, role);
    }

    fn admit(&self, hello: Request, peer: SocketAddr) -> Result<(u64, Role), String> {
        let Request::Hello { version, token, process, role } = hello else {
            return Err("the first message must be a hello".to_owned());
        };
        if self.token.as_ref().is_some_and(|expected| !expected.matches(token.as_deref().unwrap_or(""))) {
            return Err("control.token is missing or wrong".to_owned());
        }
        if version != CONTROL_VERSION {
            return Err(format!("this collector speaks control version {CONTROL_VERSION}, not {version}"));
        }
        let mut peers = self.peers.lock();
        if role != Role::Reporter {
            if let Some(other) = peers.translator {
                return Err(format!(
                    "a collector has one translator, and one at {} is connected",
                    other.ip()
                ));
            }
            peers.translator = Some(peer);
        }
        peers.processes.entry(process).or_default().connections += 1;
        peers.status.connected[usize::from(role != Role::Reporter)] += 1;
        Ok((process, role))
    }

    fn converse(&self, lines: &mut Lines, process: u64, role: Role) -> io::Result<std::convert::Infallible> {
        let mut generation = self.peers.lock().generation;
        let (mut revision, mut recording) = (0, Vec::new());
        let rules = || Ok(Reply::Rules { detect: self.host.rules() });
        let mut reply = match role {
            Role::Reporter => rules(),
            Role::Translator(requester) => {
                self.host.open_queue_pair(requester).map(|memory| Reply::Memory(memory.into()))
            }
        };
        loop {
            if let Ok(Reply::Memory(_)) = reply {
                self.peers.lock().generation += 1;
            }
            lines.send(&reply.clone().unwrap_or_else(|error| Reply::Refused { error }))?;
            reply.map_err(io::Error::other)?;
            match lines.receive(MAX_COUNTS_LEN)? {
                Request::Hello { .. } => return Err(io::Error::other("it said hello twice")),
                Request::Counts { ledger } => self.peers.lock().take_counts(process, *ledger),
                Request::Recording { freeze, reports, reading } => {
                    extend(&mut recording, &reports)?;
                    if let Some(reading) = reading {
                        self.host
                            .take_recording(Recording::new(freeze, std::mem::take(&mut recording)), &reading);
                    }
                }
            }
            let latest = self.peers.lock().generation;
            reply = match role {
                Role::Translator(_) => self.host.news_for_translator(),
                Role::Reporter if std::mem::replace(&mut generation, latest) != latest => rules(),
                Role::Reporter => {
                    Ok(Reply::Noted { stored: None, orders: self.host.orders_since(&mut revision) })
                }
            };
        }
    }
}

fn extend(chunks: &mut Vec<Arc<Vec<u8>>>, reports: &str) -> io::Result<()> {
    // A part counts for at least a page, so that empty ones are bounded too.
    if chunks.iter().map(|chunk| chunk.len().max(4096)).sum::<usize>() >= MAX_RECORDING_MIB << 20 {
        let cause = format!("its recording is larger than {MAX_RECORDING_MIB} MiB");
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    chunks.push(Arc::new(hex::decode(reports).map_err(io::Error::other)?));
    Ok(())
}

impl PeerStatus {
    fn note_silence(&mut self, last_heard: Option<Instant>) {
        let silent_since = last_heard.filter(|heard| heard.elapsed() >= LEAST_SILENCE);
        self.silent_since = self.silent_since.into_iter().chain(silent_since).min();
    }
}

impl Peers {
    fn take_counts(&mut self, process: u64, ledger: Ledger) {
        let process = self.processes.entry(process).or_default();
        self.status.note_silence(process.last_counted);
        if process.last_counted.replace(Instant::now()).is_none() {
            self.status.inherited.absorb(&ledger);
            self.status.inherited.close();
        }
        process.ledger = ledger;
    }

    fn depart(&mut self, process: u64, role: Role) {
        self.status.connected[usize::from(role != Role::Reporter)] -= 1;
        self.status.departures[usize::from(role != Role::Reporter)] += 1;
        if role != Role::Reporter {
            self.translator = None;
        }
        let departed = self.processes.entry(process).or_default();
        self.status.note_silence(departed.last_counted);
        departed.connections -= 1;
        if departed.connections == 0 {
            departed.ledger.close();
        }
        if self.processes.len() > MAX_PROCESSES {
            for (_, process) in self.processes.extract_if(.., |_, process| process.connections == 0) {
                self.long_departed.absorb(&process.ledger);
            }
        }
    }
}
