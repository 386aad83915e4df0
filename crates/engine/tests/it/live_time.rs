//! The rules of live time, on a simulated clock. All times here are in seconds.

use surmise_engine::{Catalog, LiveTime, Timeliness};
use surmise_event::{StreamId, Timestamp};

const A: StreamId = StreamId(0);
const B: StreamId = StreamId(1);

fn at(seconds: i64) -> Timestamp {
    Timestamp::clamped(seconds * 1_000_000)
}

/// Two streams with these options, which one pattern reads, from the time 1,000.
fn two_streams(options: &str) -> LiveTime {
    let text = format!(
        "CREATE STREAM a (ts TIMESTAMP) WITH ({options}); CREATE STREAM b (ts TIMESTAMP) WITH ({options});
         CREATE SUBSCRIPTION unanswered AS SELECT x.ts FROM a x THEN NOT b y WITHIN 1m;"
    );
    let change = Catalog::default().propose(&text).unwrap().change;
    assert_eq!([change.added[0].id, change.added[1].id], [A, B]);
    let mut live = LiveTime::default();
    live.apply(&change, at(1_000));
    live
}

fn receive(live: &mut LiveTime, stream: StreamId, time: i64, now: i64) -> Timeliness {
    let timeliness = live.observe(stream, at(time), at(now), LiveTime::USUAL_MOST_AHEAD);
    live.hear(stream, at(now));
    timeliness
}

#[test]
fn an_event_more_than_lateness_behind_is_late() {
    let mut live = two_streams("lateness = 2s");
    assert_eq!(receive(&mut live, A, 100, 1_000), Timeliness::InTime);
    assert_eq!(receive(&mut live, A, 98, 1_000), Timeliness::InTime);
    assert_eq!(receive(&mut live, A, 97, 1_000), Timeliness::Late(at(98)));
    assert_eq!(receive(&mut live, B, 50, 1_000), Timeliness::InTime, "each stream has its own time");
    assert_eq!(live.tick(at(1_000)), [(A, at(98)), (B, at(48))]);
    assert_eq!(live.tick(at(1_001)), []);
}

#[test]
fn when_all_input_is_idle_time_moves_on_by_the_silence() {
    let mut live = two_streams("lateness = 1s");
    receive(&mut live, A, 100, 1_000);
    assert_eq!(live.tick(at(1_004)), [(A, at(99))], "idle is 5s by default");
    assert_eq!(live.tick(at(1_005)), [(A, at(104)), (B, at(104))]);
    assert_eq!(live.tick(at(1_070)), [(A, at(169)), (B, at(169))]);
    assert_eq!(receive(&mut live, B, 150, 1_070), Timeliness::Late(at(169)));
}

#[test]
fn an_idle_stream_follows_a_busy_one_and_does_not_pass_it() {
    let mut live = two_streams("idle = 10s");
    receive(&mut live, B, 90, 1_000);
    for now in 1_000..1_100 {
        receive(&mut live, A, 100 + (now - 1_000) / 10, now);
        live.tick(at(now));
        assert_eq!(live.mark(B), if now < 1_010 { Some(at(89)) } else { live.mark(A) }, "at {now}");
    }
    assert_eq!(live.mark(A), Some(at(108)));
}

#[test]
fn idle_never_holds_time_still() {
    let mut live = two_streams("idle = NEVER");
    receive(&mut live, A, 100, 1_000);
    assert_eq!(live.tick(at(1_000_000)), [(A, at(99))]);
    assert_eq!(receive(&mut live, B, 1, 1_000_000), Timeliness::InTime);
}

#[test]
fn silence_before_any_event_makes_nothing_late() {
    let mut live = two_streams("idle = 5s");
    assert_eq!(live.tick(at(5_000)), []);
    assert_eq!(receive(&mut live, A, 1, 5_000), Timeliness::InTime);
}

#[test]
fn an_event_from_the_future_moves_time_no_further_than_the_clock() {
    let mut live = two_streams("lateness = 1s");
    assert_eq!(receive(&mut live, A, 4_601, 1_000), Timeliness::TooFarAhead(LiveTime::USUAL_MOST_AHEAD));
    assert_eq!(live.mark(A), None);
    assert_eq!(receive(&mut live, A, 4_600, 1_000), Timeliness::InTime);
    assert_eq!(receive(&mut live, A, 1_000, 1_001), Timeliness::InTime);
    assert_eq!(live.tick(at(1_100)), [(A, at(1_098)), (B, at(1_098))]);
    assert_eq!(live.horizon(&[A, B]), Some(at(4_600)));
}

#[test]
fn the_time_that_a_node_was_down_is_not_silence() {
    let mut before = two_streams("lateness = 1s");
    receive(&mut before, A, 100, 1_000);
    let mut live = two_streams("lateness = 1s");
    for stream in [A, B] {
        live.load(stream, before.save(stream).unwrap(), at(9_000));
    }
    assert_eq!(live.tick(at(9_001)), []);
    assert_eq!(live.tick(at(9_010)), [(A, at(109)), (B, at(109))]);
}

#[test]
fn marks_never_go_back_nor_pass_the_clock_and_they_alone_decide_lateness() {
    let (mut late, mut in_time) = (0, 0);
    for seed in 0..200 {
        let (mut rng, mut live) = (fastrand::Rng::with_seed(seed), two_streams("lateness = 2s, idle = 4s"));
        let (mut now, mut marks) = (1_000, [Timestamp::BEGINNING; 2]);
        for _ in 0..100 {
            now += rng.choice([0, 0, 1, 2, 9]).unwrap();
            let (stream, time) = (rng.u64(..2), now + rng.i64(-12..4));
            let is_late = receive(&mut live, StreamId(stream), time, now) != Timeliness::InTime;
            assert_eq!(is_late, at(time) < marks[stream as usize], "seed {seed}");
            *if is_late { &mut late } else { &mut in_time } += 1;
            now += rng.choice([0, 0, 6]).unwrap();
            for (StreamId(stream), mark) in live.tick(at(now)) {
                assert!(marks[stream as usize] < mark && mark <= at(now), "seed {seed}");
                marks[stream as usize] = mark;
            }
        }
    }
    assert!(late > 1_000 && in_time > 1_000, "{late} late, {in_time} in time");
}
