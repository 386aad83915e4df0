//! The rules of live time, on a simulated clock. All times here are in seconds.

use surmise_engine::{Catalog, Escrow, LiveTime, Marks, PartitionTime, Promise, Timeliness};
use surmise_event::{Duration, StreamId, Timestamp};

const A: StreamId = StreamId(0);
const B: StreamId = StreamId(1);
const BOTH: &str = "CREATE SUBSCRIPTION both AS SELECT x.ts FROM a x THEN NOT b y WITHIN 1m;";
const ALONE: &str = "CREATE SUBSCRIPTION alone AS SELECT x.ts FROM a x THEN NOT a y WITHIN 1m;";

fn at(seconds: i64) -> Timestamp {
    Timestamp::clamped(seconds * 1_000_000)
}

struct Node {
    catalog: Catalog,
    live: LiveTime,
}

impl Node {
    /// Streams `a` and `b` with these options, and these statements, from the time 1,000.
    fn new(options: &str, statements: &str) -> Self {
        let mut node = Self { catalog: Catalog::default(), live: LiveTime::default() };
        let streams = format!(
            "CREATE STREAM a (ts TIMESTAMP) WITH ({options}); CREATE STREAM b (ts TIMESTAMP) WITH ({options});"
        );
        node.change(&(streams + statements), 1_000);
        node
    }

    /// Creates statements, or deletes the one of this name.
    fn change(&mut self, text: &str, now: i64) {
        let change = match self.catalog.find(text) {
            Some(statement) => self.catalog.propose_removal(statement).unwrap(),
            None => self.catalog.propose(text).unwrap().change,
        };
        self.catalog.apply(&change);
        self.live.apply(&change, at(now));
    }

    fn receive(&mut self, stream: StreamId, time: i64, now: i64) -> Timeliness {
        let timeliness = self.live.observe(stream, at(time), at(now), LiveTime::USUAL_MOST_AHEAD);
        self.live.tick(at(now));
        timeliness
    }

    /// How far a statement may go once the clock shows `now`.
    fn time_of(&mut self, name: &str, now: i64) -> Timestamp {
        self.live.tick(at(now));
        self.live.mark_of(&self.catalog.find(name).unwrap().timeline)
    }
}

#[test]
fn an_event_more_than_lateness_behind_is_late() {
    let mut node = Node::new("lateness = 2s", BOTH);
    assert_eq!([100, 98].map(|time| node.receive(A, time, 1_000)), [Timeliness::InTime; 2]);
    assert_eq!(node.receive(A, 97, 1_000), Timeliness::Late(at(98)));
    assert_eq!(node.receive(B, 50, 1_000), Timeliness::InTime, "each stream has its own time");
    assert_eq!(node.time_of("both", 1_001), at(48));
}

#[test]
fn when_all_input_is_idle_time_moves_on_by_the_silence() {
    let mut node = Node::new("lateness = 1s", &format!("{BOTH}{ALONE}"));
    node.receive(A, 100, 1_000);
    assert_eq!([node.time_of("alone", 1_004), node.time_of("both", 1_004)], [at(99), Timestamp::BEGINNING]);
    assert_eq!([node.time_of("alone", 1_005), node.time_of("both", 1_005)], [at(104); 2], "idle is 5s by default");
    assert_eq!([node.time_of("alone", 1_070), node.time_of("both", 1_070)], [at(169); 2]);
    assert_eq!(node.receive(A, 150, 1_070), Timeliness::Overtaken(at(169)));
    assert_eq!(node.receive(B, 150, 1_070), Timeliness::Overtaken(at(169)));
}

#[test]
fn marks_thin_out_in_a_silence_and_stop_when_nothing_can_be_waiting() {
    let mut node = Node::new("lateness = 1s", &format!("{BOTH}{ALONE}").replace("1m", "10m"));
    node.receive(A, 100, 1_000);
    let ticks = (0..20_000).map(|tenth| Timestamp::clamped(1_000_000_000 + tenth * 100_000));
    let written: Vec<_> = ticks.filter(|&now| !node.live.tick(now).is_empty()).collect();
    assert!(written.len() < 700 && (at(1_601)..at(1_604)).contains(written.last().unwrap()), "{:?}", written.last());
    assert!(node.time_of("alone", 3_000) > at(700) && node.time_of("both", 3_000) > at(700));
}

#[test]
fn an_idle_stream_holds_no_time_back_and_keeps_its_own() {
    let mut node = Node::new("idle = 10s", &format!("{BOTH}{ALONE}"));
    node.receive(A, 100, 1_000);
    for now in 1_000..1_030 {
        node.receive(B, now, now);
        assert_eq!(node.time_of("both", now), at(if now < 1_010 { 99 } else { now - 1 }), "at {now}");
    }
    assert_eq!(node.time_of("alone", 1_030), at(129), "the other statement does not move this one's time");
    assert_eq!(node.receive(A, 140, 1_030), Timeliness::Overtaken(at(1_028)));
}

#[test]
fn a_reader_of_rows_waits_for_those_that_an_idle_stream_may_still_give() {
    let reader = "CREATE SUBSCRIPTION reader AS SELECT x.ts FROM alone x THEN NOT b y WITHIN 1s;";
    let mut node = Node::new("idle = 10s", &format!("{ALONE}{reader}"));
    node.receive(A, 100, 1_000);
    for now in 1_000..1_200 {
        node.receive(B, now, now);
        assert!(
            node.time_of("alone", now) > at(160) || node.time_of("reader", now) <= node.time_of("alone", now),
            "at {now}"
        );
    }
    assert_eq!(node.time_of("reader", 1_199), at(1_198), "and not for longer");
}

#[test]
fn stale_and_future_events_end_no_silence_but_a_publisher_can_catch_up() {
    let mut node = Node::new("lateness = 1s", ALONE);
    node.receive(A, 100, 1_000);
    for now in 1_001..1_020 {
        assert_ne!(node.receive(A, if now % 2 == 0 { 3 } else { 90_000 }, now), Timeliness::InTime);
    }
    assert_eq!(node.time_of("alone", 1_020), at(119));
    let resumed: Vec<_> = (1..30).map(|step| node.receive(A, 100 + step, 1_020 + step) == Timeliness::InTime).collect();
    assert_eq!(resumed.iter().position(|&in_time| in_time), Some(18));
    assert!(resumed[18..].iter().all(|&in_time| in_time));
}

#[test]
fn events_that_are_expected_put_a_silence_off() {
    let mut node = Node::new("lateness = 1s", ALONE);
    node.receive(A, 100, 1_000);
    node.live.expect(A);
    assert_eq!([node.time_of("alone", 1_020), node.time_of("alone", 1_020)], [at(99), at(119)]);
}

#[test]
fn idle_never_holds_time_still() {
    let mut node = Node::new("idle = NEVER", BOTH);
    node.receive(A, 100, 1_000);
    assert_eq!(node.time_of("both", 1_000_000), Timestamp::BEGINNING);
    assert_eq!(node.live.waits(|stream| Some(node.live.wanted_promise(stream)))[&A], (Timestamp::BEGINNING, B));
    assert_eq!(node.receive(B, 1, 1_000_000), Timeliness::InTime);
}

#[test]
fn silence_before_any_event_makes_nothing_late() {
    let mut node = Node::new("idle = 5s", &format!("{BOTH}{ALONE}"));
    assert!(node.live.tick(at(5_000)).is_empty());
    assert_eq!(node.receive(A, 1, 5_000), Timeliness::InTime);
}

#[test]
fn an_event_from_the_future_moves_time_no_further_than_the_clock() {
    let mut node = Node::new("lateness = 1s", BOTH);
    assert_eq!(node.receive(A, 4_601, 1_000), Timeliness::TooFarAhead(LiveTime::USUAL_MOST_AHEAD));
    assert_eq!(node.live.late_before(A), Timestamp::BEGINNING);
    assert_eq!([node.receive(A, 4_600, 1_000), node.receive(A, 1_000, 1_001)], [Timeliness::InTime; 2]);
    assert_eq!(node.time_of("both", 1_100), at(1_098));
    assert_eq!(node.live.horizon(&node.catalog.find("both").unwrap().timeline), Some(at(4_600)));
}

#[test]
fn the_time_that_a_node_was_down_is_not_silence() {
    let mut before = Node::new("lateness = 1s", BOTH);
    before.receive(A, 100, 1_000);
    assert_eq!(before.time_of("both", 1_006), at(105));
    let mut node = Node::new("lateness = 1s", BOTH);
    node.live.load_timelines(&before.live.save_timelines());
    for stream in [A, B] {
        node.live.hear(stream, [before.live.wanted_promise(stream).mark; 2], before.live.newest(stream), None);
    }
    assert_eq!([9_000, 9_004, 9_010].map(|now| node.time_of("both", now)), [at(105), at(105), at(115)]);
}

#[test]
fn marks_never_go_back_nor_pass_the_clock_and_they_alone_decide_lateness() {
    let (mut late, mut in_time) = (0, 0);
    for seed in 0..200 {
        let (mut rng, mut node) =
            (fastrand::Rng::with_seed(seed), Node::new("lateness = 2s, idle = 4s", &format!("{BOTH}{ALONE}")));
        let (mut now, mut before) = (1_000, [Timestamp::BEGINNING; 4]);
        for _ in 0..100 {
            now += rng.choice([0, 0, 1, 2, 9]).unwrap();
            let marks = ["a", "b", "both", "alone"].map(|name| node.time_of(name, now));
            assert!(before.iter().zip(marks).all(|(&before, mark)| before <= mark && mark <= at(now)), "seed {seed}");
            let (stream, time) = (rng.usize(..2), now + rng.i64(-12..4));
            let is_late = node.receive(StreamId(stream as u64), time, now) != Timeliness::InTime;
            assert_eq!(is_late, at(time) < marks[stream].max(marks[2]).max(marks[[3, 2][stream]]), "seed {seed}");
            *if is_late { &mut late } else { &mut in_time } += 1;
            before = marks;
        }
    }
    assert!(late > 1_000 && in_time > 1_000, "{late} late, {in_time} in time");
}

#[test]
fn a_stuck_clock_does_not_put_off_a_joint_silence() {
    let mut node = Node::new("lateness = 0s", BOTH);
    node.receive(A, 100, 1_000);
    for now in (1_010..1_050).step_by(2) {
        assert_eq!(node.time_of("both", now), at(now - 900));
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
    assert_eq!([node.time_of("unrelated", 1_090), node.time_of("reader", 1_090)], [at(1_090), at(190)]);
    node.change(&ALONE.replace("CREATE", "CREATE OR REPLACE"), 1_090);
    assert_eq!(node.time_of("reader", 1_090), at(1_090), "the new definition owes nothing this late");
}

#[test]
fn a_new_statement_on_an_idle_stream_makes_no_event_late_for_another() {
    let mut node = Node::new("lateness = 0s", BOTH);
    node.change("CREATE OR REPLACE STREAM b (ts TIMESTAMP) WITH (idle = NEVER, lateness = 0s)", 1_000);
    assert_eq!([A, B].map(|stream| node.receive(stream, 100, 1_000)), [Timeliness::InTime; 2]);
    node.change(ALONE, 1_010);
    assert_eq!([node.time_of("alone", 1_020), node.time_of("both", 1_020)], [at(110), at(100)]);
    assert_eq!(node.receive(A, 101, 1_020), Timeliness::Overtaken(at(110)), "not flagged, so `both` still takes it");
    node.change("alone", 1_020);
    assert_eq!(node.receive(A, 102, 1_020), Timeliness::InTime);
}

#[test]
fn a_mark_goes_out_only_as_far_as_every_partition_has_promised() {
    let (mut escrow, marks) = (Escrow::default(), |time| Marks::of_sources(vec![(A, at(time))]));
    let promised = |time| move |_| Some(Promise { mark: at(time), ..Promise::NONE });
    assert_eq!(escrow.release(marks(100), promised(40)), marks(40));
    assert!(escrow.release(Marks::of_sources(Vec::new()), promised(40)).is_empty());
    assert_eq!(escrow.release(Marks::of_sources(Vec::new()), promised(500)), marks(100));
    assert!(escrow.release(marks(200), |_| None).is_empty(), "its stream is gone");
}

#[test]
fn a_partition_that_time_has_passed_can_catch_up() {
    let mut partition = PartitionTime::new(Promise { mark: at(100), ..Promise::NONE });
    let timeliness = partition.observe(at(50), at(1_000), Duration::ZERO, LiveTime::USUAL_MOST_AHEAD);
    assert_eq!((timeliness, partition.spoke_at), (Timeliness::Late(at(100)), Some(Timestamp::END)));
    assert_eq!(partition.promise.mark, at(100), "a promise is never taken back");
}

#[test]
fn silence_counts_from_the_mark_that_idle_partitions_held_back() {
    let mut node = Node::new("idle = 5s", ALONE);
    node.live.hear(A, [Timestamp::BEGINNING, at(99)], at(100), Some(Timestamp::END));
    assert_eq!(node.time_of("alone", 1_000), Timestamp::BEGINNING);
    node.live.hear(A, [at(99); 2], at(100), None);
    assert_eq!(node.time_of("alone", 1_010), at(109));
}
