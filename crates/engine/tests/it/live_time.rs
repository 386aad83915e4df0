//! Tests how watermarks move with an explicit `lateness` and `idle`, on a simulated wall clock. All times here are in
//! seconds. The simulator tests the learned ones.

use surmise_engine::{
    Catalog, LiveTime, PartitionProfile, PartitionReport, PartitionTime, PartitionWatermark, SourceReport, Timeliness,
    WatermarkHoldback, Watermarks,
};
use surmise_event::{Duration, StreamId, Timestamp};

const A: StreamId = StreamId(0);
const B: StreamId = StreamId(1);
/// A statement that waits for both streams.
const BOTH: &str = "CREATE SUBSCRIPTION both AS SELECT x.ts FROM a x THEN NOT b y WITHIN 1m;";
/// A statement that waits only for stream `a`.
const ALONE: &str = "CREATE SUBSCRIPTION alone AS SELECT x.ts FROM a x THEN NOT a y WITHIN 1m;";

fn at(seconds: i64) -> Timestamp {
    Timestamp::clamped(seconds * 1_000_000)
}

/// A catalog, and the `LiveTime` that follows it.
struct Node {
    catalog: Catalog,
    live_time: LiveTime,
}

impl Node {
    /// Creates the streams `a` and `b` with these options, and then these statements, at the wall-clock time 1,000.
    /// `lateness` is 1 s and `idle` 5 s, unless the options say otherwise.
    fn new(options: &str, statements: &str) -> Self {
        let mut node = Self { catalog: Catalog::default(), live_time: LiveTime::default() };
        let defaults = [("lateness", "1s"), ("idle", "5s")].into_iter().filter(|(name, _)| !options.contains(name));
        let options = defaults.fold(options.to_owned(), |all, (name, value)| format!("{all}, {name} = {value}"));
        let streams = format!(
            "CREATE STREAM a (ts TIMESTAMP) WITH ({options}); CREATE STREAM b (ts TIMESTAMP) WITH ({options});"
        );
        node.change(&(streams + statements), 1_000);
        node
    }

    /// Deletes the statement that is named `text` if there is one, or else creates the statements in `text`.
    fn change(&mut self, text: &str, now: i64) {
        let change = match self.catalog.find(text) {
            Some(statement) => self.catalog.propose_removal(statement).unwrap(),
            None => self.catalog.propose(text).unwrap().change,
        };
        self.catalog.apply(&change);
        self.live_time.apply(&change, at(now));
    }

    /// Reports a stream whose partitions have these times, and have all been read to their ends.
    fn report(&mut self, stream: StreamId, times: &[PartitionTime], report: SourceReport, now: i64) {
        let partition = |&time| PartitionReport { time, profile: PartitionProfile::default(), is_idle: true };
        self.live_time.observe(stream, &Vec::from_iter(times.iter().map(partition)), report, at(now));
    }

    /// Observes an event dated `time` that arrives at the wall-clock time `now`.
    fn observe(&mut self, stream: StreamId, time: i64, now: i64) -> Timeliness {
        let lateness = self.catalog.get(stream).unwrap().source().unwrap().lateness;
        let newest = self.live_time.newest(stream);
        let mut partition = PartitionTime { newest, ..PartitionTime::new(self.live_time.required_watermark(stream)) };
        let timeliness = partition.observe(at(time), at(now), lateness, LiveTime::DEFAULT_MAX_FUTURE);
        let report = SourceReport { activity_time: partition.activity_time, ..SourceReport::default() };
        self.report(stream, &[partition], report, now);
        timeliness
    }

    /// Observes an event, and then ticks.
    fn receive(&mut self, stream: StreamId, time: i64, now: i64) -> Timeliness {
        let timeliness = self.observe(stream, time, now);
        self.live_time.tick(at(now));
        timeliness
    }

    /// Ticks at the wall-clock time `now`, and returns the watermark of the named statement.
    fn watermark_at(&mut self, name: &str, now: i64) -> Timestamp {
        self.live_time.tick(at(now));
        self.live_time.watermark_of(&self.catalog.find(name).unwrap().timeline)
    }
}

#[test]
fn an_event_more_than_lateness_behind_is_late() {
    let mut node = Node::new("lateness = 2s", BOTH);
    assert_eq!([100, 98].map(|time| node.receive(A, time, 1_000)), [Timeliness::InTime; 2]);
    assert_eq!(node.receive(A, 97, 1_000), Timeliness::Late(at(98)));
    assert_eq!(node.receive(B, 50, 1_000), Timeliness::InTime, "each stream has its own time");
    assert_eq!(node.watermark_at("both", 1_001), at(48));
}

#[test]
fn when_all_sources_are_idle_the_watermark_follows_the_wall_clock() {
    let mut node = Node::new("lateness = 1s", &format!("{BOTH}{ALONE}"));
    node.receive(A, 100, 1_000);
    assert_eq!([node.watermark_at("alone", 1_004), node.watermark_at("both", 1_004)], [at(99), Timestamp::BEGINNING]);
    assert_eq!([node.watermark_at("alone", 1_005), node.watermark_at("both", 1_005)], [at(104); 2]);
    assert_eq!([node.watermark_at("alone", 1_070), node.watermark_at("both", 1_070)], [at(169); 2]);
    assert_eq!(node.receive(A, 150, 1_070), Timeliness::Overtaken(at(169)));
    assert_eq!(node.receive(B, 150, 1_070), Timeliness::Overtaken(at(169)));
}

#[test]
fn idle_watermarks_get_sparser_and_stop_when_nothing_can_be_waiting() {
    let mut node = Node::new("lateness = 1s", &format!("{BOTH}{ALONE}").replace("1m", "10m"));
    node.receive(A, 100, 1_000);
    let ticks = (0..20_000).map(|tenth| Timestamp::clamped(1_000_000_000 + tenth * 100_000));
    let written: Vec<_> = ticks.filter(|&now| !node.live_time.tick(now).is_empty()).collect();
    assert!(written.len() < 700 && (at(1_601)..at(1_604)).contains(written.last().unwrap()), "{:?}", written.last());
    assert!(node.watermark_at("alone", 3_000) > at(700) && node.watermark_at("both", 3_000) > at(700));
}

#[test]
fn an_idle_stream_holds_back_no_other_and_keeps_its_own_watermark() {
    let mut node = Node::new("idle = 10s", &format!("{BOTH}{ALONE}"));
    node.receive(A, 100, 1_000);
    for now in 1_000..1_030 {
        node.receive(B, now, now);
        assert_eq!(node.watermark_at("both", now), at(if now < 1_010 { 99 } else { now - 1 }), "at {now}");
    }
    assert_eq!(node.watermark_at("alone", 1_030), at(129), "the other statement does not move this one's time");
    assert_eq!(node.receive(A, 140, 1_030), Timeliness::Overtaken(at(1_028)));
}

#[test]
fn a_reader_waits_for_the_rows_that_an_idle_stream_may_still_cause() {
    let reader = "CREATE SUBSCRIPTION reader AS SELECT x.ts FROM alone x THEN NOT b y WITHIN 1s;";
    let mut node = Node::new("idle = 10s", &format!("{ALONE}{reader}"));
    node.receive(A, 100, 1_000);
    for now in 1_000..1_200 {
        node.receive(B, now, now);
        assert!(
            node.watermark_at("alone", now) > at(160)
                || node.watermark_at("reader", now) <= node.watermark_at("alone", now),
            "at {now}"
        );
    }
    assert_eq!(node.watermark_at("reader", 1_199), at(1_198), "and not for longer");
}

#[test]
fn stale_and_future_events_leave_a_stream_idle_but_a_publisher_can_catch_up() {
    let mut node = Node::new("lateness = 1s", ALONE);
    node.receive(A, 100, 1_000);
    for now in 1_001..1_020 {
        assert_ne!(node.receive(A, if now % 2 == 0 { 3 } else { 90_000 }, now), Timeliness::InTime);
    }
    assert_eq!(node.watermark_at("alone", 1_020), at(119));
    let resumed: Vec<_> = (1..30).map(|step| node.receive(A, 100 + step, 1_020 + step) == Timeliness::InTime).collect();
    assert_eq!(resumed.iter().position(|&in_time| in_time), Some(18));
    assert!(resumed[18..].iter().all(|&in_time| in_time));
}

#[test]
fn unread_events_keep_a_stream_active_for_one_tick() {
    let mut node = Node::new("lateness = 1s", ALONE);
    node.receive(A, 100, 1_000);
    node.report(A, &[], SourceReport { may_have_unread: true, ..SourceReport::default() }, 1_020);
    assert_eq!([node.watermark_at("alone", 1_020), node.watermark_at("alone", 1_020)], [at(99), at(119)]);
}

#[test]
fn idle_never_holds_time_still() {
    let mut node = Node::new("idle = NEVER", BOTH);
    node.receive(A, 100, 1_000);
    assert_eq!(node.watermark_at("both", 1_000_000), Timestamp::BEGINNING);
    assert_eq!(
        node.live_time.waits(|stream| Some(node.live_time.required_watermark(stream)), |_, _| true)[&A],
        (Timestamp::BEGINNING, B)
    );
    assert_eq!(node.receive(B, 1, 1_000_000), Timeliness::InTime);
}

#[test]
fn idle_time_before_any_event_makes_nothing_late() {
    let mut node = Node::new("idle = 5s", &format!("{BOTH}{ALONE}"));
    assert!(node.live_time.tick(at(5_000)).is_empty());
    assert_eq!(node.receive(A, 1, 5_000), Timeliness::InTime);
}

#[test]
fn an_event_from_the_future_moves_time_no_further_than_the_clock() {
    let mut node = Node::new("lateness = 1s", BOTH);
    assert_eq!(node.receive(A, 4_601, 1_000), Timeliness::TooFarAhead(LiveTime::DEFAULT_MAX_FUTURE));
    assert_eq!(node.live_time.required_watermark(A).late_before(), Timestamp::BEGINNING);
    assert_eq!([node.receive(A, 4_600, 1_000), node.receive(A, 1_000, 1_001)], [Timeliness::InTime; 2]);
    assert_eq!(node.watermark_at("both", 1_100), at(1_098));
    assert_eq!(node.live_time.horizon(&node.catalog.find("both").unwrap().timeline), Some(at(4_600)));
}

#[test]
fn downtime_is_not_idle_time() {
    let mut before = Node::new("lateness = 1s", BOTH);
    before.receive(A, 100, 1_000);
    assert_eq!(before.watermark_at("both", 1_006), at(105));
    let mut node = Node::new("lateness = 1s", BOTH);
    node.live_time.load_timelines(&before.live_time.save_timelines());
    for stream in [A, B] {
        let watermark = before.live_time.required_watermark(stream).watermark;
        node.live_time.load_source(stream, watermark, before.live_time.newest(stream));
    }
    assert_eq!([9_000, 9_004, 9_010].map(|now| node.watermark_at("both", now)), [at(105), at(105), at(115)]);
}

#[test]
fn watermarks_never_go_back_nor_pass_the_clock_and_they_alone_decide_lateness() {
    let mut late = 0;
    let mut in_time = 0;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut node = Node::new("lateness = 2s, idle = 4s", &format!("{BOTH}{ALONE}"));
        let mut now = 1_000;
        let mut before = [Timestamp::BEGINNING; 4];
        for _ in 0..100 {
            now += rng.choice([0, 0, 1, 2, 9]).unwrap();
            let watermarks = ["a", "b", "both", "alone"].map(|name| node.watermark_at(name, now));
            assert!(
                before.iter().zip(watermarks).all(|(&before, watermark)| before <= watermark && watermark <= at(now)),
                "seed {seed}"
            );
            let stream = rng.usize(..2);
            let time = now + rng.i64(-12..4);
            let is_late = node.receive(StreamId(stream as u64), time, now) != Timeliness::InTime;
            let [a, b, both, alone] = watermarks;
            let late_before = if stream == 0 { a.max(both).max(alone) } else { b.max(both) };
            assert_eq!(is_late, at(time) < late_before, "seed {seed}");
            if is_late {
                late += 1;
            } else {
                in_time += 1;
            }
            before = watermarks;
        }
    }
    assert!(late > 1_000 && in_time > 1_000, "{late} late, {in_time} in time");
}

#[test]
fn a_publisher_that_repeats_one_timestamp_does_not_keep_its_stream_active() {
    let mut node = Node::new("lateness = 0s", BOTH);
    node.receive(A, 100, 1_000);
    for now in (1_010..1_050).step_by(2) {
        assert_eq!(node.watermark_at("both", now), at(now - 900));
        assert_eq!(node.receive(A, 100, now), Timeliness::Overtaken(at(now - 900)));
    }
}

#[test]
fn only_the_rows_that_a_statement_reads_hold_it_back_and_only_while_they_may_come() {
    let readers = "CREATE SUBSCRIPTION passed AS SELECT ts FROM b;
                   CREATE SUBSCRIPTION unrelated AS SELECT x.ts FROM passed x THEN NOT a y WITHIN 1s;
                   CREATE SUBSCRIPTION relayed AS SELECT ts FROM alone;
                   CREATE SUBSCRIPTION reader AS SELECT x.ts FROM relayed x THEN NOT b y WITHIN 1s;";
    let mut node = Node::new("lateness = 0s", &format!("{}{readers}", ALONE.replace("1m", "1h")));
    node.receive(A, 100, 1_000);
    node.receive(B, 1_090, 1_090);
    assert_eq!([node.watermark_at("unrelated", 1_090), node.watermark_at("reader", 1_090)], [at(1_090), at(190)]);
    node.change(&ALONE.replace("CREATE", "CREATE OR REPLACE"), 1_090);
    assert_eq!(node.watermark_at("reader", 1_090), at(1_090), "the new definition owes nothing this late");
}

#[test]
fn a_new_statement_on_an_idle_stream_makes_no_event_late_for_another() {
    let mut node = Node::new("lateness = 0s", BOTH);
    node.change("CREATE OR REPLACE STREAM b (ts TIMESTAMP) WITH (idle = NEVER, lateness = 0s)", 1_000);
    assert_eq!([A, B].map(|stream| node.receive(stream, 100, 1_000)), [Timeliness::InTime; 2]);
    node.change(ALONE, 1_010);
    assert_eq!([node.watermark_at("alone", 1_020), node.watermark_at("both", 1_020)], [at(110), at(100)]);
    assert_eq!(node.receive(A, 101, 1_020), Timeliness::Overtaken(at(110)), "not flagged, so `both` still takes it");
    node.change("alone", 1_020);
    assert_eq!(node.receive(A, 102, 1_020), Timeliness::InTime);
}

#[test]
fn a_timeline_s_watermark_is_released_only_up_to_the_partition_watermark() {
    // The watermarks after an event at 100 and this many idle seconds, of which the second is the timeline's.
    let ticks = |idle_seconds: i64| {
        let mut node = Node::new("lateness = 0s", ALONE);
        node.observe(A, 100, 1_000);
        [1_000, 1_000 + idle_seconds].map(|now| node.live_time.tick(at(now)))
    };
    let partitions_at = |time| move |_| Some(PartitionWatermark { watermark: at(100), timeline_watermark: at(time) });
    let none = || Watermarks::of_sources(Vec::new());
    let [of_source, of_timeline] = ticks(50);
    let mut holdback = WatermarkHoldback::default();
    assert!(holdback.release(of_source, partitions_at(0)).is_empty(), "it travels with the events");
    assert_eq!(holdback.release(of_timeline.clone(), partitions_at(120)), ticks(20)[1]);
    assert!(holdback.release(none(), partitions_at(120)).is_empty());
    assert_eq!(holdback.release(none(), partitions_at(500)), of_timeline);
    assert!(holdback.release(ticks(90)[1].clone(), |_| None).is_empty(), "its stream is gone");
}

#[test]
fn a_partition_that_time_has_passed_can_catch_up() {
    let mut partition = PartitionTime::new(PartitionWatermark { watermark: at(100), ..PartitionWatermark::NONE });
    let timeliness = partition.observe(at(50), at(1_000), Some(Duration::ZERO), LiveTime::DEFAULT_MAX_FUTURE);
    assert_eq!((timeliness, partition.activity_time), (Timeliness::Late(at(100)), Some(Timestamp::END)));
    assert_eq!(partition.watermark.watermark, at(100), "a partition watermark never goes back");
}

#[test]
fn idle_time_is_added_to_the_highest_partition_watermark() {
    let mut node = Node::new("idle = 5s", ALONE);
    let watermark = PartitionWatermark { watermark: at(99), ..PartitionWatermark::NONE };
    let ahead = PartitionTime { newest: at(100), ..PartitionTime::new(watermark) };
    let report =
        SourceReport { activity_time: Some(Timestamp::END), has_unopened_partitions: true, ..SourceReport::default() };
    node.report(A, &[ahead], report, 1_000);
    assert_eq!(node.watermark_at("alone", 1_000), Timestamp::BEGINNING);
    node.report(A, &[ahead], SourceReport::default(), 1_010);
    assert_eq!(node.watermark_at("alone", 1_010), at(109));
}
