//! A TCP proxy on loopback, which a test can cut as a network would be cut: nothing is refused or reset, and what was
//! sent meanwhile is delivered once the cut ends, even if its sender has closed the connection by then.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    is_cut: bool,
    is_closed: bool,
    /// The cut begins when a client sends these bytes.
    trigger: Option<Vec<u8>>,
    /// How many bytes from clients a cut has held back, and have been delivered since.
    late_bytes: usize,
}

#[derive(Default)]
struct Link {
    state: Mutex<State>,
    restored: Condvar,
}

/// Forwards connections to one server, until it is dropped.
pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    link: Arc<Link>,
}

impl Proxy {
    pub(super) fn start(listener: TcpListener, server: SocketAddr) -> Self {
        let proxy = Self { address: listener.local_addr().unwrap(), link: Arc::default() };
        let link = proxy.link.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !link.state.lock().unwrap().is_closed) {
                let Ok(server) = TcpStream::connect(server) else { continue };
                for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)] {
                    let [from, to] = [from, to].map(|socket| socket.try_clone().unwrap());
                    let link = link.clone();
                    thread::spawn(move || link.forward(from, to, is_request));
                }
            }
        });
        proxy
    }

    /// Cuts the link just before the next request that contains these bytes.
    pub(crate) fn cut_before(&self, bytes: &[u8]) {
        self.link.state.lock().unwrap().trigger = Some(bytes.to_vec());
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.link.state.lock().unwrap().is_cut
    }

    pub(crate) fn restore(&self) {
        self.link.state.lock().unwrap().is_cut = false;
        self.link.restored.notify_all();
    }

    /// How many bytes of requests have reached the server only after a cut.
    pub(crate) fn late_bytes(&self) -> usize {
        self.link.state.lock().unwrap().late_bytes
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.link.state.lock().unwrap().is_closed = true;
        self.restore();
        // A last connection wakes the thread that accepts them.
        _ = TcpStream::connect(self.address);
    }
}

impl Link {
    /// Copies one direction of a connection to its end.
    fn forward(&self, mut from: TcpStream, mut to: TcpStream, is_request: bool) {
        _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let bytes = &buffer[..length];
            let was_held = self.await_passage(bytes, is_request);
            if bytes.is_empty() || to.write_all(bytes).is_err() {
                _ = to.shutdown(Shutdown::Write);
                return;
            }
            if was_held && is_request {
                self.state.lock().unwrap().late_bytes += length;
            }
        }
    }

    /// Waits while the link is cut, and returns whether it was.
    fn await_passage(&self, bytes: &[u8], is_request: bool) -> bool {
        let mut state = self.state.lock().unwrap();
        let is_triggered =
            |trigger: &mut Vec<u8>| is_request && bytes.windows(trigger.len()).any(|part| part == trigger);
        state.is_cut |= state.trigger.take_if(is_triggered).is_some();
        let was_cut = state.is_cut;
        drop(self.restored.wait_while(state, |state| state.is_cut).unwrap());
        was_cut
    }
}
