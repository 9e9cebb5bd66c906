//! A loopback relay to a real service, which a test can cut and restore.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    pub address: SocketAddr,
    /// The open connections, or `None` while cut.
    connections: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub fn to_http(url: &str) -> Self {
        Self::new(url.trim_start_matches("http://").parse().unwrap(), false)
    }

    /// A broker tells its clients where to connect, so its port in each reply is replaced by the relay's.
    pub fn to_kafka(broker: &str) -> Self {
        Self::new(broker.parse().unwrap(), true)
    }

    fn new(target: SocketAddr, is_kafka: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let connections = Arc::new(Mutex::new(Some(Vec::new())));
        let open = connections.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut open = open.lock().unwrap();
                let Some(open) = open.as_mut() else { continue };
                let server = TcpStream::connect(target).unwrap();
                let pair = || (client.try_clone().unwrap(), server.try_clone().unwrap());
                open.extend(<[_; 2]>::from(pair()));
                let (mut from, mut to) = pair();
                thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                let (mut to, mut from) = pair();
                thread::spawn(move || {
                    let relayed = match is_kafka {
                        true => relay_kafka(&mut from, &mut to, target, address),
                        false => std::io::copy(&mut from, &mut to).map(drop),
                    };
                    (relayed, to.shutdown(Shutdown::Both))
                });
            }
        });
        Self { address, connections }
    }

    pub fn cut(&self) {
        for connection in self.connections.lock().unwrap().take().into_iter().flatten() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn restore(&self) {
        self.connections.lock().unwrap().get_or_insert_default();
    }
}

fn relay_kafka(
    from: &mut TcpStream,
    to: &mut TcpStream,
    broker: SocketAddr,
    relay: SocketAddr,
) -> std::io::Result<()> {
    let endpoint =
        |at: SocketAddr| [at.ip().to_string().as_bytes(), &u32::from(at.port()).to_be_bytes()].concat();
    let (broker, relay) = (endpoint(broker), endpoint(relay));
    loop {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        from.read_exact(&mut reply)?;
        while let Some(at) = reply.windows(broker.len()).position(|bytes| bytes == broker) {
            reply[at..at + relay.len()].copy_from_slice(&relay);
        }
        to.write_all(&[&length[..], &reply].concat())?;
    }
}
