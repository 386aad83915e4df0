//! Takes the files of the subscriptions, the quotes and the rows. Makes a pass for each line of standard input, and
//! answers with what it took.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use a_tree::{ATree, AttributeDefinition};
use anyhow::{Context, Result, anyhow};
use cpu_time::ProcessTime;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Filter {
    name: String,
    #[serde(flatten)]
    shape: Shape,
    prices: Option<[f64; 2]>,
    volumes: [i64; 2],
}

#[derive(Deserialize)]
#[serde(tag = "shape", rename_all = "snake_case")]
enum Shape {
    Ticker { symbol: String },
    Basket { symbols: Vec<String>, venue: String },
    Screen { venues: Vec<String> },
}

#[derive(Deserialize)]
struct Quote<'a> {
    ts: i64,
    symbol: &'a str,
    price: f64,
    volume: i64,
    venue: &'a str,
}

/// The tree compares integers faster than its decimals.
fn cents(price: f64) -> i64 {
    (price * 100.0).round() as i64
}

fn expression(Filter { shape, prices, volumes: [min, max], .. }: &Filter) -> String {
    let equalities = match shape {
        Shape::Ticker { symbol } => format!("symbol = {symbol:?}"),
        Shape::Basket { symbols, venue } => format!("symbol in {symbols:?} and venue = {venue:?}"),
        Shape::Screen { venues } => format!("venue in {venues:?}"),
    };
    let prices = prices.map(|[low, high]| format!(" and cents >= {} and cents <= {}", cents(low), cents(high)));
    format!("{equalities}{} and volume >= {min} and volume <= {max}", prices.unwrap_or_default())
}

fn load(filters: &[Filter]) -> Result<ATree<usize>> {
    let attributes = [
        AttributeDefinition::string("symbol"),
        AttributeDefinition::string("venue"),
        AttributeDefinition::integer("cents"),
        AttributeDefinition::integer("volume"),
    ];
    let mut tree = ATree::new(&attributes).map_err(|error| anyhow!("{error}"))?;
    for (index, filter) in filters.iter().enumerate() {
        tree.insert(&index, &expression(filter)).map_err(|error| anyhow!("{}: {error}", filter.name))?;
    }
    Ok(tree)
}

/// Returns the number of events.
fn pass(tree: &ATree<usize>, filters: &[Filter], quotes: &str, rows: &str) -> Result<u64> {
    let (mut quotes, mut rows) = (BufReader::new(File::open(quotes)?), BufWriter::new(File::create(rows)?));
    let (mut line, mut events) = (String::new(), 0);
    while quotes.read_line(&mut line)? > 0 {
        let Quote { ts, symbol, price, volume, venue } = serde_json::from_str(&line)?;
        let mut event = tree.make_event();
        event.with_string("symbol", symbol)?;
        event.with_string("venue", venue)?;
        event.with_integer("cents", cents(price))?;
        event.with_integer("volume", volume)?;
        for &&index in tree.search(&event.build()?).map_err(|error| anyhow!("{error}"))?.matches() {
            let time = jiff::Timestamp::from_millisecond(ts)?.to_string();
            let data = json!({"symbol": symbol, "price": price, "volume": volume});
            writeln!(rows, "{}", json!({"stream": filters[index].name, "time": time, "data": data}))?;
        }
        events += 1;
        line.clear();
    }
    rows.flush()?;
    Ok(events)
}

fn pinned_version() -> Option<&'static str> {
    include_str!("../Cargo.toml").lines().find_map(|line| line.strip_prefix("a-tree = \"=")?.strip_suffix('"'))
}

fn main() -> Result<()> {
    let files: Vec<_> = std::env::args().skip(1).collect();
    let [subscriptions, quotes, rows] = files.first_chunk().context("usage: SUBSCRIPTIONS QUOTES ROWS")?;
    let filters: Vec<_> =
        fs::read_to_string(subscriptions)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let tree = load(&filters)?;
    for request in io::stdin().lines() {
        request?;
        let started = ProcessTime::now();
        let events = pass(&tree, &filters, quotes, rows)?;
        let cpu_seconds = started.elapsed().as_secs_f64();
        println!("{}", json!({"version": pinned_version(), "events": events, "cpu_seconds": cpu_seconds}));
    }
    Ok(())
}
