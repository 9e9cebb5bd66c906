//! A reporter's or translator's end of the control connection. It reconnects for as long as it lives.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hopscope_model::ledger::Ledger;
use hopscope_wire::control::{CONTROL_VERSION, Reply, Request, Role};
use hopscope_wire::orders::Recording;
use parking_lot::Mutex;

use crate::ControlConfig;
use crate::lines::Lines;

const REPORT_EVERY: Duration = Duration::from_millis(250);
/// The answers release its essential reports, so a translator asks more often.
const TRANSLATOR_REPORT_EVERY: Duration = Duration::from_millis(50);
const RETRY_EVERY: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Rules with the most overrides, for the most places, are the longest.
const MAX_REPLY_LEN: u64 = 64 << 20;
/// One of each cause, and one more.
const MAX_WAITING_RECORDINGS: usize = 4;

pub enum ControlEvent {
    /// Rules, orders, memory, or word of what is stored.
    Instruction(Reply),
    Disconnected,
}

enum Command {
    AskNow,
    Reconnect,
    Stop,
}

/// Dropping it sends the counts one last time.
pub struct ControlClient {
    events: Receiver<ControlEvent>,
    orders: SyncSender<Command>,
    recordings: SyncSender<(Recording, String)>,
    problem: Arc<Mutex<Option<String>>>,
    thread: Option<JoinHandle<()>>,
}

struct Link<F> {
    config: ControlConfig,
    hello: Request,
    ledger: F,
    events: SyncSender<ControlEvent>,
    orders: Receiver<Command>,
    recordings: Receiver<(Recording, String)>,
    problem: Arc<Mutex<Option<String>>>,
}

impl ControlClient {
    /// `process` is random. `ledger` is called from another thread.
    pub fn start(
        config: &ControlConfig,
        role: Role,
        process: u64,
        ledger: impl Fn() -> Ledger + Send + 'static,
    ) -> io::Result<Self> {
        let ((events_in, events), (orders, orders_out)) = (mpsc::sync_channel(16), mpsc::sync_channel(2));
        let (recordings, recordings_out) = mpsc::sync_channel(MAX_WAITING_RECORDINGS);
        let problem =
            Arc::new(Mutex::new(Some(format!("connecting to the collector at {}", config.collector))));
        let token = config.token.as_ref().map(|token| token.expose().to_owned());
        let hello = Request::Hello { version: CONTROL_VERSION, token, process, role };
        let link = Link {
            config: config.clone(),
            hello,
            ledger,
            events: events_in,
            orders: orders_out,
            recordings: recordings_out,
            problem: problem.clone(),
        };
        let thread = thread::Builder::new().name("control".into()).spawn(move || link.run())?;
        Ok(Self { events, orders, recordings, problem, thread: Some(thread) })
    }

    pub fn next_event(&self, timeout: Duration) -> Option<ControlEvent> {
        if timeout.is_zero() { self.events.try_recv().ok() } else { self.events.recv_timeout(timeout).ok() }
    }

    /// Sends it with the next counts. `reading` is the JSON of the settings by which its reports are read.
    pub fn submit_recording(&self, recording: Recording, reading: String) {
        if self.recordings.try_send((recording, reading)).is_err() {
            tracing::warn!(
                "dropped a recording, as the collector has not taken the last {MAX_WAITING_RECORDINGS}"
            );
        }
    }

    /// Sends the counts, and so fetches the orders, without waiting for their turn.
    pub fn ask_now(&self) {
        let _ = self.orders.try_send(Command::AskNow);
    }

    pub fn reconnect(&self) {
        let _ = self.orders.try_send(Command::Reconnect);
    }

    /// Tells, from any thread, why there is no connection while there is none.
    pub fn problem(&self) -> impl Fn() -> Option<String> + Send + Sync + use<> {
        let problem = self.problem.clone();
        move || problem.lock().clone()
    }
}

impl Drop for ControlClient {
    fn drop(&mut self) {
        // With its events unheard, the thread cannot block on them.
        self.events = mpsc::sync_channel(0).1;
        let _ = self.orders.send(Command::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

impl<F: Fn() -> Ledger> Link<F> {
    fn run(self) {
        loop {
            let cause = match self.converse() {
                Ok(Command::Stop) => return,
                Ok(_) => "it stopped confirming writes".to_owned(),
                Err(error) => error.to_string(),
            };
            let problem = format!("not connected to the collector at {}: {cause}", self.config.collector);
            let before = self.problem.lock().replace(problem.clone());
            if before.as_ref() != Some(&problem) {
                tracing::warn!("{problem}");
            }
            if before.is_none() {
                let _ = self.events.send(ControlEvent::Disconnected);
            }
            if let Some(Command::Stop) = self.await_command(RETRY_EVERY) {
                return;
            }
        }
    }

    fn await_command(&self, timeout: Duration) -> Option<Command> {
        match self.orders.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => None,
            order => Some(order.unwrap_or(Command::Stop)),
        }
    }

    fn converse(&self) -> io::Result<Command> {
        let mut stream = Err(io::Error::other("the name has no address"));
        for address in self.config.collector.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let mut lines = Lines::new(stream?)?;
        self.ask(&mut lines, &self.hello)?;
        *self.problem.lock() = None;
        tracing::info!("connected to the collector at {}", self.config.collector);
        let mut order = None;
        loop {
            let counts = Request::Counts { ledger: Box::new((self.ledger)()) };
            let outcome = self.ask(&mut lines, &counts).and_then(|()| self.send_recordings(&mut lines));
            if let Some(order) = order {
                return Ok(order);
            }
            outcome?;
            let is_reporter = matches!(self.hello, Request::Hello { role: Role::Reporter, .. });
            let period = if is_reporter { REPORT_EVERY } else { TRANSLATOR_REPORT_EVERY };
            order = self.await_command(period).filter(|order| !matches!(order, Command::AskNow));
        }
    }

    fn send_recordings(&self, lines: &mut Lines) -> io::Result<()> {
        for (recording, reading) in self.recordings.try_iter() {
            let (freeze, count) = (recording.freeze, recording.chunks().len());
            for (at, chunk) in recording.chunks().enumerate() {
                let reading = (at + 1 == count).then(|| reading.clone());
                self.ask(lines, &Request::Recording { freeze, reports: hex::encode(chunk), reading })?;
            }
        }
        Ok(())
    }

    fn ask(&self, lines: &mut Lines, request: &Request) -> io::Result<()> {
        lines.send(request)?;
        match lines.receive(MAX_REPLY_LEN)? {
            Reply::Refused { error } => return Err(io::Error::other(error)),
            Reply::Memory(descriptor) if !descriptor.is_sound() => {
                return Err(io::Error::other("it described unusable memory"));
            }
            Reply::Rules { detect } if detect.rules().is_err() => {
                return Err(io::Error::other("it sent unusable rules"));
            }
            Reply::Noted { stored: None, orders: None } => {}
            instruction => drop(self.events.send(ControlEvent::Instruction(instruction))),
        }
        Ok(())
    }
}
