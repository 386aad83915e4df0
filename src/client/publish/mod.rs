//! `surmise publish`: sends files of events to streams, merged by time.
//!
//! Other threads read and check the records, and the main thread sends them in batches, so a file may have any size.

mod files;
mod merge;
mod stream;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use serde_json::json;
use surmise_event::same_name;

use super::output::print;
use super::{Client, ClientOptions};
use crate::failure::{Failure, count_noun, print_stderr};
use crate::remote::{RequestError, RequestResult};
use crate::run::{is_standard_input, parse_input};
use crate::terminal::escape_controls;
use merge::{Merged, Merger};
use stream::StreamPublisher;

/// The batches of all streams are sent once they are this large together.
const BATCH_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
#[command(
    override_usage = "surmise publish [OPTIONS] STREAM=FILE...\n       surmise publish [OPTIONS] STREAM [FILE]..."
)]
pub(crate) struct PublishArguments {
    /// A stream's events, as `run` reads them. A FILE of -, or a STREAM with none, is standard input, whose records are
    /// sent as they come
    #[arg(value_name = "STREAM=FILE", required = true)]
    inputs: Vec<OsString>,
    /// Say that the streams' history is complete, so that its last deadlines and windows close, up to the present
    #[arg(long)]
    complete: bool,
    /// As --complete, but no event at all will follow, so deadlines and windows in the future close too
    #[arg(long = "final")]
    is_final: bool,
    #[command(flatten)]
    options: ClientOptions,
}

/// What has become of the records so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    accepted: u64,
    rejected: u64,
    /// How many of the rejected records were sent all the same.
    partly_bad: u64,
    late: u64,
    ahead: u64,
}

impl Tally {
    fn of(streams: &[StreamPublisher]) -> Self {
        let sum = |count: fn(&Self) -> u64| streams.iter().map(|stream| count(&stream.tally)).sum();
        Self {
            accepted: sum(|it| it.accepted),
            rejected: sum(|it| it.rejected),
            partly_bad: sum(|it| it.partly_bad),
            late: sum(|it| it.late),
            ahead: sum(|it| it.ahead),
        }
    }

    /// The command's failure after a request has failed. It first says how many events were published.
    fn failure(self, client: &Client<'_>, error: &RequestError) -> Failure {
        if self.accepted > 0 || error.status.is_none() {
            let doubt = if error.is_final() { "" } else { "; those of the last request may have been, too" };
            print_stderr(format_args!("note: the first {} were published{doubt}", count_noun(self.accepted, "event")));
        }
        client.failure(error).incomplete_if(self.accepted > 0)
    }

    /// Fails if any record was bad or late.
    fn outcome(self) -> Result<(), Failure> {
        let skipped = self.rejected - self.partly_bad;
        let bad = (skipped > 0).then(|| format!("skipped {}", count_noun(skipped, "bad record")));
        let partly_bad = (self.partly_bad > 0).then(|| {
            format!(
                "stored {} with bad values, which only the statements that read none of those values see",
                count_noun(self.partly_bad, "record")
            )
        });
        let late = (self.late > 0).then(|| {
            format!(
                "{} came after the stream's time had passed, and only plain filters see those",
                count_noun(self.late, "event")
            )
        });
        let problems = Vec::from_iter(bad.into_iter().chain(partly_bad).chain(late));
        if problems.is_empty() { Ok(()) } else { Err(Failure::Incomplete(anyhow!(problems.join("; ")))) }
    }
}

/// Each stream's name and files, in the order in which the streams are first named.
fn group_inputs(arguments: &[OsString]) -> anyhow::Result<Vec<(String, Vec<PathBuf>)>> {
    let first = arguments[0].to_string_lossy();
    let mut named = Vec::new();
    if first.contains('=') {
        for argument in arguments {
            named.push(
                parse_input(argument.to_str().context("a file's name is not UTF-8")?).map_err(anyhow::Error::msg)?,
            );
        }
    } else {
        let paths = if arguments.len() > 1 { &arguments[1..] } else { &["-".into()] };
        named.extend(paths.iter().map(|path| (first.to_string(), path.into())));
    }
    if named.iter().filter(|(_, path)| is_standard_input(path)).count() > 1 {
        bail!("standard input can feed only one stream");
    }
    let mut streams = Vec::<(String, Vec<PathBuf>)>::new();
    for (name, path) in named {
        if !is_standard_input(&path) {
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        }
        match streams.iter_mut().find(|(known, _)| same_name(known, &name)) {
            Some((_, paths)) => paths.push(path),
            None => streams.push((name, vec![path])),
        }
    }
    Ok(streams)
}

/// Sends all the merged events. The inner error is that of a file.
fn send_all(
    merger: &mut Merger,
    streams: &mut [StreamPublisher],
    client: &Client<'_>,
) -> RequestResult<anyhow::Result<()>> {
    loop {
        let end = match merger.next() {
            Ok(Merged::Item(index, item)) => {
                streams[index].add(item);
                let bytes: usize = streams.iter().map(StreamPublisher::batch_bytes).sum();
                if bytes < BATCH_BYTES && !streams[index].has_most_bad_records() {
                    continue;
                }
                None
            }
            Ok(Merged::Pause) => None,
            Ok(Merged::End) => Some(Ok(())),
            Err(error) => Some(Err(error)),
        };
        streams.iter_mut().try_for_each(|stream| stream.flush(client))?;
        if let Some(end) = end {
            return Ok(end);
        }
    }
}

pub(super) fn publish(
    PublishArguments { inputs, complete, is_final, options }: &PublishArguments,
) -> Result<(), Failure> {
    let inputs = group_inputs(inputs).map_err(Failure::Refused)?;
    let client = Client::new(options);
    let begin = |(name, paths): (String, _)| Ok((StreamPublisher::begin(&client, &name)?, paths));
    let mut begun = inputs.into_iter().map(begin).collect::<Result<Vec<_>, Failure>>()?;
    // No event waits for a table, so the entries of each round of requests must go first.
    begun.sort_by_key(|(stream, _)| !stream.is_looked_up);
    let mut streams = Vec::new();
    let mut merger = Merger::default();
    for (stream, paths) in begun {
        merger.add(paths, streams.push_mut(stream).schema.clone());
    }
    let sent = send_all(&mut merger, &mut streams, &client);
    let total = Tally::of(&streams);
    let read_result = sent.map_err(|error| total.failure(&client, &error))?;
    for stream in streams.iter().filter(|_| (*complete || *is_final) && read_result.is_ok()) {
        stream
            .complete(if *is_final { "final" } else { "complete" }, &client)
            .map_err(|error| total.failure(&client, &error))?;
    }
    if total.ahead > 0 {
        print_stderr(format_args!("warning: {} dated ahead of the node's clock", count_noun(total.ahead, "event")));
    }
    if options.json {
        print(json!({"accepted": total.accepted, "rejected": total.rejected, "late": total.late}))?;
    } else {
        for StreamPublisher { name, tally, .. } in &streams {
            print(format_args!("published {} to {}", count_noun(tally.accepted, "event"), escape_controls(name)))?;
        }
    }
    read_result.map_err(|error| Failure::Refused(error).incomplete_if(total.accepted > 0))?;
    total.outcome()
}
