//! A mock receiver of webhooks on a free loopback port, which records the requests that it gets.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::{Scratch, Server, eventually};

/// One request of a webhook.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) path: String,
    /// The headers, by their names in lower case.
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
    /// The body, parsed as JSON.
    pub(crate) row: Value,
    /// The status of the answer, or 0 if the request was left unanswered.
    pub(crate) status: u16,
}

pub(crate) struct Receiver {
    pub(crate) address: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

fn read_call(reader: &mut BufReader<TcpStream>) -> Option<Call> {
    let mut head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = head.next()?.split(' ').nth(1)?.to_owned();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = head.filter_map(header).collect();
    let mut body = String::new();
    reader.take(headers.get("content-length")?.parse().ok()?).read_to_string(&mut body).ok()?;
    Some(Call { path, headers, row: body.parse().ok()?, body, status: 0 })
}

impl Receiver {
    /// Starts a receiver. `answer` gets each request and all earlier ones, and returns the status to answer with, or 0
    /// for no answer. A redirect points at `/elsewhere`.
    pub(crate) fn start(answer: impl Fn(&Call, &[Call]) -> u16 + Clone + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let calls = Arc::new(Mutex::new(Vec::new()));
        let receiver = Self { address: listener.local_addr().unwrap().to_string(), calls: calls.clone() };
        let serve = move |stream: TcpStream| {
            let mut reader = BufReader::new(stream);
            while let Some(call) = read_call(&mut reader) {
                let mut calls = calls.lock().unwrap();
                let status = answer(&call, &calls);
                calls.push(Call { status, ..call });
                if status > 0 {
                    let head = format!("HTTP/1.1 {status} -\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n");
                    _ = reader.get_mut().write_all(head.as_bytes());
                }
            }
        };
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let serve = serve.clone();
                std::thread::spawn(move || serve(stream));
            }
        });
        receiver
    }

    /// Starts a server that may post to this receiver.
    pub(crate) fn start_server(&self, scratch: &Scratch, flags: &[&str]) -> Server {
        std::fs::write(scratch.join("key"), "k".repeat(64)).unwrap();
        Server::start(scratch, &[&["--webhook-hosts", &self.address, "--webhook-key-file", "key"], flags].concat())
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    /// Waits until `count` different rows have been answered with 200, and returns all such rows, repeats included.
    #[track_caller]
    pub(crate) fn await_rows(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} rows at the webhook"), || {
            let rows: Vec<_> =
                self.calls().into_iter().filter(|call| call.status == 200).map(|call| call.row).collect();
            let ids = std::collections::BTreeSet::from_iter(rows.iter().map(|row| row["id"].as_str()));
            (ids.len() >= count).then(|| rows.clone())
        })
    }
}
