//! The edge's two input threads, which send to the main loop. One reads the sensor's lines, and the other follows the
//! node's messages.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{SendError, SyncSender};

use backon::BackoffBuilder;
use surmise_edge::{Command, Message};
use surmise_format::{MAX_RECORD_BYTES, as_utf8};

use super::client::NodeClient;
use super::state::StreamConfig;
use crate::remote::RETRY_POLICY;

/// Something for the main loop to handle.
pub(super) enum EdgeInput {
    /// A JSON object from standard input.
    Line(String),
    /// Why a line of standard input cannot be published.
    BadLine(String),
    /// Standard input has ended, or could not be read.
    End(io::Result<()>),
    /// A message from the node, and the cursor after it.
    Message(Box<Message>, String),
    /// The stream's current configuration, which may differ from the edge's.
    Config(StreamConfig),
    /// Messages were missed, so the edge must start again from this configuration.
    Restart(StreamConfig),
    /// The node's messages are not arriving.
    Disconnected,
    /// An attempt to publish has ended. This only wakes the main loop.
    PublishEnded,
}

/// Sends each line of standard input, until the input ends or the main loop has gone.
pub(super) fn read_lines(inputs: &SyncSender<EdgeInput>) -> io::Result<()> {
    let mut reader = BufReader::new(as_utf8(io::stdin()));
    for number in 1_u64.. {
        let mut line = Vec::new();
        if (&mut reader).take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let bad = |cause: &str| EdgeInput::BadLine(format!("standard input:{number}: {cause}"));
        let input = match str::from_utf8(line.trim_ascii()) {
            _ if line.len() > MAX_RECORD_BYTES && !line.ends_with(b"\n") => {
                reader.skip_until(b'\n')?;
                bad(&format!("the record is over the limit of {MAX_RECORD_BYTES} bytes"))
            }
            Err(_) => bad("the record is not UTF-8 text"),
            Ok("") => continue,
            Ok(text) if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                EdgeInput::Line(text.to_owned())
            }
            Ok(_) => bad("the record is not a JSON object; an edge reads JSON Lines"),
        };
        if inputs.send(input).is_err() {
            break;
        }
    }
    Ok(())
}

/// Sends the node's messages for the edge `id`, and reconnects whenever they stop. It returns only when the main loop
/// has gone.
pub(super) fn follow_messages(
    client: &NodeClient,
    id: &str,
    mut cursor: String,
    inputs: &SyncSender<EdgeInput>,
) -> Result<(), SendError<()>> {
    let send = |input| inputs.send(input).map_err(|_| SendError(()));
    for delay in RETRY_POLICY.build() {
        match client.follow(id, &cursor) {
            Ok(messages) => {
                // The configuration may have changed while the edge was disconnected.
                if let Ok(config) = client.config() {
                    send(EdgeInput::Config(config))?;
                }
                for (message, after) in messages {
                    let is_withdrawal = matches!(message.command, Command::Withdraw { .. });
                    send(EdgeInput::Message(Box::new(message), after.clone()))?;
                    cursor = after;
                    // A withdrawal is how the node announces that the configuration may have changed.
                    if is_withdrawal {
                        let Ok(config) = client.config() else { break };
                        send(EdgeInput::Config(config))?;
                    }
                }
            }
            // The node refuses the cursor, for example because it has expired.
            Err(error)
                if error.is_final()
                    && let Ok(config) = client.config() =>
            {
                cursor.clone_from(&config.next);
                send(EdgeInput::Restart(config))?;
            }
            Err(_) => {}
        }
        send(EdgeInput::Disconnected)?;
        std::thread::sleep(delay);
    }
    Ok(())
}
