//! A TCP proxy: a network that can be cut, or a load balancer.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::free_address;

/// What gets through. The rest is held without a sign, as in a partition, and arrives when the way is open again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Everything.
    Open,
    /// Nothing.
    Cut,
    /// Requests, but no answers.
    Deaf,
    /// So many more bytes of requests, and then nothing.
    For(usize),
}

/// Passes each connection on to the next of its servers, and closes it if that one is down.
pub struct Proxy {
    /// Where it listens.
    pub address: SocketAddr,
    gate: Arc<Gate>,
    connections: Arc<AtomicUsize>,
}

/// `None` once the proxy has been dropped.
struct Gate(Mutex<Option<Flow>>, Condvar);

impl Proxy {
    /// Each of `servers` is `IP:PORT`, with or without a scheme.
    pub fn to(servers: &[impl AsRef<str>]) -> Self {
        let servers = servers.iter().map(|url| url.as_ref().rsplit('/').next().unwrap().parse().unwrap());
        let servers: Vec<SocketAddr> = servers.collect();
        let (address, gate) = (free_address(), Arc::new(Gate(Mutex::new(Some(Flow::Open)), Condvar::new())));
        let (listener, shared) = (TcpListener::bind(address).unwrap(), gate.clone());
        let connections = Arc::new(AtomicUsize::new(0));
        let count = connections.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten().take_while(|_| shared.0.lock().unwrap().is_some());
            for (client, server) in clients.zip(servers.iter().cycle()) {
                count.fetch_add(1, Ordering::Relaxed);
                let Ok(server) = TcpStream::connect(server) else { continue };
                for (from, to, requests) in [(&client, &server, true), (&server, &client, false)] {
                    let (from, to, gate) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    thread::spawn(move || gate.pump(from, to, requests));
                }
            }
        });
        Self { address, gate, connections }
    }

    /// How many it has taken so far.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    /// Applies to the connections that are open too.
    pub fn set(&self, flow: Flow) {
        self.gate.set(Some(flow));
    }

    /// [`Flow::For`] turns into [`Flow::Cut`] when it is used up.
    pub fn flow(&self) -> Flow {
        self.gate.0.lock().unwrap().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.gate.set(None);
        // Wakes the thread that accepts.
        TcpStream::connect(self.address).ok();
    }
}

impl Gate {
    fn set(&self, flow: Option<Flow>) {
        *self.0.lock().unwrap() = flow;
        self.1.notify_all();
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, requests: bool) {
        to.set_nodelay(true).ok();
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            if !self.admit(length, requests) || length == 0 || to.write_all(&buffer[..length]).is_err() {
                to.shutdown(Shutdown::Write).ok();
                return;
            }
        }
    }

    /// Waits until `length` bytes may pass. False if they never will.
    fn admit(&self, length: usize, requests: bool) -> bool {
        let held = |flow: &mut Option<Flow>| {
            if let Some(Flow::For(left)) = *flow
                && requests
            {
                *flow = Some(left.checked_sub(length).map_or(Flow::Cut, Flow::For));
            }
            *flow == Some(Flow::Cut) || (*flow == Some(Flow::Deaf) && !requests)
        };
        self.1.wait_while(self.0.lock().unwrap(), held).unwrap().is_some()
    }
}
