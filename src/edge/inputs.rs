//! The two threads that an edge listens with: to its sensor, and to a node.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::SyncSender;

use surmise_edge::{Message, Order};
use surmise_format::{MAX_RECORD_BYTES, as_utf8};

use super::RETRY_AFTER;
use super::client::{Client, Terms};

pub(super) enum Input {
    Line(String),
    /// What is wrong with a line that cannot be published.
    BadLine(String),
    End(io::Result<()>),
    /// With the cursor after it.
    Message(Box<Message>, String),
    /// The stream's terms may have changed.
    Terms(Terms),
    /// Messages have been missed, and go on from these terms.
    Restart(Terms),
    /// Messages do not come.
    Deaf,
    /// A request to publish has ended.
    Answered,
}

pub(super) fn read_lines(inputs: &SyncSender<Input>) -> io::Result<()> {
    let mut reader = BufReader::new(as_utf8(io::stdin()));
    for number in 1_u64.. {
        let mut line = Vec::new();
        if (&mut reader).take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let bad = |cause: &str| Input::BadLine(format!("standard input:{number}: {cause}"));
        let input = match str::from_utf8(line.trim_ascii()) {
            _ if line.len() > MAX_RECORD_BYTES && !line.ends_with(b"\n") => {
                reader.skip_until(b'\n')?;
                bad(&format!("the record is over the limit of {MAX_RECORD_BYTES} bytes"))
            }
            Err(_) => bad("the record is not UTF-8 text"),
            Ok("") => continue,
            Ok(text) if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                Input::Line(text.to_owned())
            }
            Ok(_) => bad("the record is not a JSON object; an edge reads JSON Lines"),
        };
        if inputs.send(input).is_err() {
            break;
        }
    }
    Ok(())
}

/// Ends only when nobody listens.
pub(super) fn follow_messages(client: &Client, id: &str, mut cursor: String, inputs: &SyncSender<Input>) -> Option<()> {
    loop {
        match client.follow(id, &cursor) {
            Ok(messages) => {
                // They may have changed while it was away.
                client.terms().ok().map_or(Some(()), |terms| inputs.send(Input::Terms(terms)).ok())?;
                for (message, after) in messages {
                    let is_withdrawal = matches!(message.order, Order::Withdraw { .. });
                    inputs.send(Input::Message(Box::new(message), after.clone())).ok()?;
                    cursor = after;
                    if is_withdrawal {
                        let Ok(terms) = client.terms() else { break };
                        inputs.send(Input::Terms(terms)).ok()?;
                    }
                }
            }
            Err(refusal)
                if refusal.is_final()
                    && let Ok(terms) = client.terms() =>
            {
                cursor.clone_from(&terms.next);
                inputs.send(Input::Restart(terms)).ok()?;
            }
            Err(_) => {}
        }
        inputs.send(Input::Deaf).ok()?;
        std::thread::sleep(RETRY_AFTER);
    }
}
