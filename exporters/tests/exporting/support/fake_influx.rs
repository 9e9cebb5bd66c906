//! An HTTP server that answers as a test tells it to, for the faults that a real one will not show on demand.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone)]
pub struct Request {
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub struct FakeInflux {
    pub url: String,
    stored: Arc<Mutex<Vec<Request>>>,
}

impl FakeInflux {
    /// `answer` gives the status.
    pub fn new(answer: impl Fn(&Request) -> u16 + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (answer, stored) = (Arc::new(answer), Arc::<Mutex<Vec<Request>>>::default());
        let store = stored.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let (answer, store) = (answer.clone(), store.clone());
                thread::spawn(move || {
                    let mut connection = BufReader::new(connection);
                    while let Some(request) = read_request(&mut connection) {
                        // Only the question for the server's version has no body.
                        let is_write = request.headers.contains_key("content-length");
                        let status = if is_write { answer(&request) } else { 204 };
                        if is_write && status == 204 {
                            store.lock().unwrap().push(request);
                        }
                        let reply = format!("HTTP/1.1 {status} Status\r\nContent-Length: 0\r\n\r\n");
                        let _ = connection.get_mut().write_all(reply.as_bytes());
                    }
                });
            }
        });
        Self { url, stored }
    }

    /// The requests that were answered with 204.
    pub fn requests(&self) -> Vec<Request> {
        self.stored.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().iter().flat_map(|request| request.body.lines().map(String::from)).collect()
    }
}

fn read_request(connection: &mut BufReader<TcpStream>) -> Option<Request> {
    let head = connection.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let headers: BTreeMap<_, _> = head
        .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned())))
        .collect();
    headers.get("host")?;
    let mut bytes = vec![0; headers.get("content-length").map_or(Ok(0), |length| length.parse()).ok()?];
    connection.read_exact(&mut bytes).ok()?;
    let body = match headers.get("content-encoding") {
        Some(_) => std::io::read_to_string(flate2::read::GzDecoder::new(&bytes[..])).unwrap(),
        None => String::from_utf8(bytes).unwrap(),
    };
    Some(Request { headers, body })
}
