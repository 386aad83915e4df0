//! `surmise list`, `show` and `drop`, which inspect and delete a node's statements.

use serde_json::{Value, json};
use surmise_api::wire::{
    CatchUpPhase, CatchUpStatus, EVENTS_LEFT_HEADER, ErrorCode, StatementDetail, StatementKind, StatementPage,
    StepsResponse, TimeStatus,
};

use super::output::{display, print, print_table};
use super::{Client, ClientOptions};
use crate::failure::{Failure, count_noun, print_stderr};
use crate::remote::path_segment;
use crate::terminal::escape_controls;

/// How many statements `list` asks for at once. Each page is a table of its own.
const PAGE_SIZE: &str = "10000";

#[derive(clap::Args)]
pub(crate) struct ListArguments {
    /// Only statements that have this in their name or text
    search: Option<String>,
    /// Only statements of this kind, such as stream or model
    #[arg(long)]
    kind: Option<String>,
    #[arg(long, value_parser = ["running", "paused", "suspended"])]
    status: Option<String>,
    /// Only statements that read this stream
    #[arg(long, value_name = "STREAM")]
    reads: Option<String>,
    #[command(flatten)]
    options: ClientOptions,
}

#[derive(clap::Args)]
pub(crate) struct ShowArguments {
    name: String,
    #[command(flatten)]
    options: ClientOptions,
}

#[derive(clap::Args)]
pub(crate) struct DropArguments {
    /// The statements to delete, in order. Name a reader before the statement that it reads
    #[arg(required = true)]
    names: Vec<String>,
    /// Skip a name that no statement has
    #[arg(long)]
    if_exists: bool,
    #[command(flatten)]
    options: ClientOptions,
}

pub(super) fn list(ListArguments { search, kind, status, reads, options }: &ListArguments) -> Result<(), Failure> {
    let filters = [("search", search), ("kind", kind), ("status", status), ("reads", reads)];
    let filters = Vec::from_iter(filters.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))));
    let client = Client::new(options);
    let mut after = Some(String::new());
    while let Some(cursor) = after {
        let query = [&filters[..], &[("limit", PAGE_SIZE), ("after", &cursor)]].concat();
        let page = client.get::<StatementPage>("/v1/statements", &query).map_err(|error| client.failure(&error))?;
        if options.json {
            for statement in page.to_value()["statements"].as_array().into_iter().flatten() {
                print(statement)?;
            }
        } else if page.body.total == 0 {
            print_stderr("note: there is no such statement");
        } else {
            let lines = page.body.statements.iter().map(|summary| {
                [display(&summary.name), display(&summary.kind), display(&summary.status), display(&summary.owner)]
            });
            print_table(["name", "kind", "status", "owner"], lines)?;
        }
        after = page.body.next;
    }
    Ok(())
}

pub(super) fn show(ShowArguments { name, options }: &ShowArguments) -> Result<(), Failure> {
    let client = Client::new(options);
    let path = format!("/v1/statements/{}", path_segment(name));
    let detail = client.get::<StatementDetail>(&path, &[]).map_err(|error| client.failure(&error))?;
    let steps = match client.get::<StepsResponse>(&format!("{path}/steps"), &[]) {
        Ok(steps) => Some(steps),
        // A stream has no steps, and a token that may not see a statement's inputs may not see its steps.
        Err(error) if error.is_final() => None,
        Err(error) => return Err(client.failure(&error)),
    };
    if options.json {
        let mut output = detail.to_value();
        output["progress"] = steps.map_or(Value::Null, |steps| steps.to_value());
        return print(output);
    }
    let steps = steps.map(|steps| steps.body);
    let text = detail.body.text.replace('\t', "    ");
    print(Vec::from_iter(text.lines().map(escape_controls)).join("\n") + ";\n")?;
    print_properties(&detail.body, steps.as_ref())?;
    if let Some(steps) = &steps {
        print_step_tables(steps)?;
    }
    Ok(())
}

/// Prints a line for each property that is not null. Most counts are also left out while they are 0.
fn print_properties(detail: &StatementDetail, steps: Option<&StepsResponse>) -> Result<(), Failure> {
    let StatementDetail { summary, counts, .. } = detail;
    let unless_zero = |count: Value| if count == 0 { Value::Null } else { count };
    let properties = [
        ("kind", json!(summary.kind)),
        ("status", json!(summary.status)),
        ("reason", json!(summary.reason)),
        ("catching up", json!(detail.catch_up.as_ref().map(describe_catch_up))),
        ("owner", json!(summary.owner)),
        ("since", json!(detail.since)),
        ("time mark", json!(detail.time_mark)),
        ("held up by", json!(detail.held_up_by)),
        (if summary.kind.is(StatementKind::Stream) { "events" } else { "rows" }, json!(counts.rows)),
        ("partial matches", unless_zero(json!(counts.partial_matches))),
        ("dead letters", unless_zero(json!(counts.dead_letters))),
        ("late", unless_zero(json!(counts.late))),
        ("null keys", unless_zero(json!(counts.null_keys))),
        ("readers", unless_zero(json!(counts.readers))),
        ("waiting events", json!(steps.map(|steps| steps.progress.waiting_events))),
        ("webhook failure", json!(detail.webhook.as_ref().map(|webhook| &webhook.failure))),
    ];
    let time = detail.time.iter().flat_map(time_properties).map(|(label, text)| (label, json!(text)));
    for (label, value) in properties.into_iter().chain(time).filter(|(_, value)| !value.is_null()) {
        print(format_args!("{label:17}{}", display(value)))?;
    }
    Ok(())
}

fn describe_catch_up(CatchUpStatus { phase, read, total, failure }: &CatchUpStatus) -> String {
    if phase.is(CatchUpPhase::Joining) {
        return "joining: it has read the kept events, and is live".to_owned();
    }
    let failure = failure.as_ref().map(|cause| format!("; {cause}")).unwrap_or_default();
    format!("{}: {read} of {total} records{failure}", display(phase).replace('_', " "))
}

/// The lines on a stream's time, each with its label.
fn time_properties(time: &TimeStatus) -> [(&'static str, Option<String>); 6] {
    let length = |seconds: f64| match seconds.abs() {
        ..120.0 => format!("{seconds:.1}s"),
        ..7_200.0 => format!("{:.0}m", seconds / 60.0),
        ..172_800.0 => format!("{:.0}h", seconds / 3_600.0),
        _ => format!("{:.0}d", seconds / 86_400.0),
    };
    let option = |text: String, is_learned| if is_learned { text + ", learned" } else { text };
    let history = match (time.is_complete, time.is_history) {
        (true, _) => ", complete",
        (false, true) => ", in history",
        (false, false) => "",
    };
    let lead = time.clock_ahead_seconds.zip(time.clock_ahead_partition);
    [
        ("lateness", Some(option(length(time.lateness_seconds), time.lateness_is_learned))),
        ("idle", Some(option(time.idle_seconds.map_or("never".to_owned(), length), time.idle_is_learned))),
        ("delay", time.delay_seconds.map(|delay| format!("up to {}", length(delay)))),
        ("fast clock", lead.map(|(lead, partition)| format!("{} ahead, in partition {partition}", length(lead)))),
        ("behind the clock", time.behind_seconds.map(|behind| length(behind) + history)),
        ("waits for", time.waits_for.as_ref().map(|cause| cause.text.clone())),
    ]
}

/// Prints a table of the statement's steps, and a table of its inputs.
fn print_step_tables(StepsResponse { progress, inputs }: &StepsResponse) -> Result<(), Failure> {
    let steps = progress.steps.iter().map(|step| {
        [
            display(&step.name),
            display(&step.role),
            display(&step.stream),
            display(step.events),
            display(step.waiting),
            display(&step.condition),
        ]
    });
    print("")?;
    print_table(["name", "role", "stream", "events", "waiting", "condition"], steps)?;
    let inputs = inputs.iter().map(|input| {
        [
            display(&input.name),
            display(input.events),
            display(input.dead_letters),
            display(input.late),
            display(input.null_keys),
            display(&input.time_mark),
        ]
    });
    print("")?;
    print_table(["name", "events", "dead_letters", "late", "null_keys", "time_mark"], inputs)
}

pub(super) fn drop_named(DropArguments { names, if_exists, options }: &DropArguments) -> Result<(), Failure> {
    let client = Client::new(options);
    for (index, name) in names.iter().enumerate() {
        let url = client.url(format_args!("/v1/statements/{}", path_segment(name)));
        let (outcome, left) = match client.call(|agent| agent.delete(&url).call()) {
            Ok(response) => (
                "dropped",
                response.headers().get(EVENTS_LEFT_HEADER).and_then(|it| it.to_str().ok()?.parse::<u64>().ok()),
            ),
            Err(error) if error.has_code(ErrorCode::NotFound) && *if_exists => ("absent", None),
            Err(error) => return Err(client.failure(&error).incomplete_if(index > 0)),
        };
        let left = left.filter(|&count| count > 0);
        if options.json {
            let mut line = json!({"name": name, "outcome": outcome});
            left.into_iter().for_each(|count| line["events_left"] = json!(count));
            print(line)?;
        } else {
            let left =
                left.map(|count| format!(", leaving {} unprocessed", count_noun(count, "event"))).unwrap_or_default();
            print(format_args!("{}: {outcome}{left}", escape_controls(name)))?;
        }
    }
    Ok(())
}
