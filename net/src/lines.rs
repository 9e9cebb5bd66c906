//! JSON lines over TCP, with limits on length and on waiting.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A peer that says nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(5);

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

    pub fn receive<T: DeserializeOwned>(&mut self, max_len: u64) -> io::Result<T> {
        let mut line = Vec::new();
        self.0.by_ref().take(max_len).read_until(b'\n', &mut line).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "the peer fell silent"),
            _ => error,
        })?;
        match line.last() {
            Some(b'\n') => Ok(serde_json::from_slice(&line)?),
            _ if line.len() as u64 == max_len => {
                Err(io::Error::other(format!("a message is longer than {max_len} bytes")))
            }
            _ => Err(io::Error::new(ErrorKind::UnexpectedEof, "the peer closed the connection")),
        }
    }
}
