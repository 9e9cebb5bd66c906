//! JSON lines over TCP, with limits on length and on waiting.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A peer that says nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(5);
/// Without it, a byte every few seconds would hold a connection for hours, and with no token.
const SLOWEST_BYTES_A_SECOND: u64 = 8192;

pub struct Lines(BufReader<TcpStream>);

impl Lines {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SILENCE))?;
        stream.set_write_timeout(Some(SILENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line)
    }

    /// What is too long or is no message fails as `InvalidData`.
    pub fn receive<T: DeserializeOwned>(&mut self, max_len: u64) -> io::Result<T> {
        let deadline = Instant::now() + SILENCE + Duration::from_secs(max_len / SLOWEST_BYTES_A_SECOND);
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            let room = max_len - line.len() as u64;
            if room == 0 {
                let cause = format!("a message is longer than {max_len} bytes");
                return Err(io::Error::new(ErrorKind::InvalidData, cause));
            }
            if !line.is_empty() && Instant::now() > deadline {
                return Err(io::Error::new(ErrorKind::InvalidData, "a message came too slowly"));
            }
            let at_hand = match self.0.fill_buf() {
                Ok([]) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the peer closed the connection")),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    Err(io::Error::new(ErrorKind::TimedOut, "the peer fell silent"))
                }
                at_hand => at_hand,
            }?;
            let taken = at_hand.take(room).read_until(b'\n', &mut line)?;
            self.0.consume(taken);
        }
        Ok(serde_json::from_slice(&line)?)
    }
}
