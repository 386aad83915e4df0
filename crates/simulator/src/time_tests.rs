//! Tests the learned `lateness` and `idle` on a simulated cluster. Times here are in seconds from a scenario's start.

use fastrand::Rng;

use crate::cluster::{Cluster, POLL_INTERVAL};
use crate::scenario::{Action, Scenario};
use crate::{Producers, Timeliness, simulate_producers};

const YEAR: f64 = 3e7;
const PAIR: &str = "CREATE SUBSCRIPTION pair AS SELECT b.n FROM s a NEXT s b WITHIN 1h;";
const UNANSWERED: &str = "CREATE SUBSCRIPTION unanswered AS SELECT a.n FROM s a THEN NOT t FOR 5s;";

/// What producers publish to the streams `s` and `t`, which have no options.
#[derive(Default)]
struct Script(Vec<(u64, Action)>);

/// The times from `start` up to `end`.
fn every(step: f64, start: f64, end: f64) -> impl Iterator<Item = f64> + Clone {
    (0..).map(move |index| start + step * f64::from(index)).take_while(move |&time| time < end)
}

impl Script {
    /// Publishes events with these times together.
    fn send(mut self, (stream, partition): (&'static str, u32), at: f64, times: impl IntoIterator<Item = f64>) -> Self {
        let events = times.into_iter().map(|time| Some(((time - at) * 1e6).round() as i64)).collect();
        self.0.push(((at * 1e6) as u64, Action::Publish { stream, partition: Some(partition), events }));
        self
    }

    /// Publishes an event at each of these times, which is `delay` old by then.
    fn steady(self, to: (&'static str, u32), delay: f64, times: impl IntoIterator<Item = f64>) -> Self {
        times.into_iter().fold(self, |script, at| script.send(to, at, [at - delay]))
    }

    fn play(self, statements: &str) -> Cluster {
        let partitions = self.0.iter().filter_map(|(_, action)| match action {
            Action::Publish { stream: "s", partition, .. } => *partition,
            _ => None,
        });
        let partitions = partitions.max().unwrap_or(0) + 1;
        let mut rng = Rng::with_seed(1);
        let end = self.0.iter().map(|(at, _)| *at).max().unwrap();
        let mut scenario = Scenario::live(partitions, "", self.0, &mut rng);
        scenario.duration = end;
        scenario.program.push_str(statements);
        Cluster::new(scenario, rng).run().unwrap()
    }

    /// Checks that no event is late, and that the rows are those of `run`. Returns the delays of the events of `s`.
    fn assert_exact(self, statements: &str) -> Vec<f64> {
        let cluster = self.play(statements);
        let Timeliness { delays, .. } = cluster.timeliness().unwrap();
        cluster.check().unwrap();
        delays
    }
}

#[track_caller]
fn assert_under(delays: &[f64], limit: f64) {
    let longest = delays.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1)).unwrap();
    assert!(*longest.1 < limit, "{longest:?}");
}

const S: (&str, u32) = ("s", 0);
const T: (&str, u32) = ("t", 0);

#[test]
fn seeded_producers_get_the_rows_of_run() {
    for seed in 0..4 * Producers::ORDINARY.len() as u64 {
        let tally = simulate_producers(seed).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        assert!(tally.count("rows") > 100, "seed {seed}: {tally}");
    }
}

#[test]
fn an_uploader_loses_nothing_alone_or_beside_a_steady_producer() {
    let uploads =
        || every(10.0, 10.0, 60.0).fold(Script::default(), |it, at| it.send(S, at, every(0.1, at - 10.0, at)));
    uploads().assert_exact(PAIR);
    uploads().steady(S, 0.0, every(0.2, 0.0, 60.0)).assert_exact(PAIR);
}

#[test]
fn a_clock_that_is_a_minute_behind_loses_nothing() {
    for interval in [0.1, 7.0] {
        let script = Script::default().steady(S, 0.0, every(interval, 0.0, 40.0));
        script.steady(S, 60.0, every(interval, 0.01, 40.0)).assert_exact(PAIR);
    }
}

#[test]
fn a_history_may_come_a_file_at_a_time_and_its_files_in_any_order() {
    let file = |start: f64| every(60.0, start - YEAR, 6_000.0 - YEAR);
    let script = Script::default().send(S, 20.0, file(0.0)).send(S, 30.0, file(20.0)).send(S, 40.0, file(10.0));
    script.send(T, 49.0, file(1.0)).assert_exact(UNANSWERED);
}

#[test]
fn a_history_may_be_split_among_events_of_equal_time() {
    let script = Script::default().send(S, 0.0, [-YEAR - 1.0, -YEAR, -YEAR]);
    script.send(S, 25.0, [0.002 - YEAR, 1.0 - YEAR]).assert_exact(PAIR);
}

#[test]
fn the_order_within_a_request_makes_nothing_late_and_delays_nothing_after_it() {
    let mut times = Vec::from_iter(every(1.0, -200.0, 0.0));
    Rng::with_seed(1).shuffle(&mut times);
    let delays = Script::default().send(S, 0.0, times).steady(S, 0.0, every(0.2, 0.2, 60.0)).assert_exact(PAIR);
    assert_under(&delays[300..450], 2.0);
}

#[test]
fn one_event_from_the_future_moves_no_time() {
    for (delay, interval) in [(10.0, 0.1), (60.0, 3.0), (YEAR, 3.0)] {
        let script = Script::default().steady(S, delay, every(interval, 0.0, 100.0));
        script.send(S, 30.05, [3_000.0]).assert_exact(PAIR);
    }
}

#[test]
fn one_live_event_amid_a_history_makes_none_of_it_late() {
    Script::default().steady(S, YEAR, every(0.5, 0.0, 60.0)).send(S, 30.1, [30.0]).assert_exact(PAIR);
}

#[test]
fn a_lone_producer_with_a_fast_clock_waits_only_for_the_clock() {
    let delays = Script::default().steady(S, -20.0, every(0.2, 0.0, 100.0)).assert_exact(PAIR);
    assert_under(&delays[..350], 23.0);
}

#[test]
fn a_sparse_and_slower_stream_loses_nothing() {
    for delay in [2.0, 60.0] {
        let script = Script::default().steady(S, 0.0, every(0.2, 0.0, 100.0));
        script.steady(T, delay, every(7.0, 7.0, 100.0)).assert_exact(UNANSWERED);
    }
}

#[test]
fn a_stall_raises_no_false_alarm() {
    for stalled in [T, ("s", 1)] {
        let script = Script::default().steady(S, 0.0, every(0.2, 0.0, 100.0));
        let script = script.steady(stalled, 0.0, every(0.5, 0.0, 60.0).chain(every(0.5, 80.1, 100.0)));
        script.send(stalled, 80.0, every(0.5, 60.0, 80.0)).assert_exact(UNANSWERED);
    }
}

#[test]
fn a_sender_that_is_slower_than_its_events_loses_nothing() {
    for start in [0.0, -YEAR] {
        let times = every(10.0, 0.0, 100.0);
        times.fold(Script::default(), |script, at| script.send(S, at, [start + at / 10.0])).assert_exact(PAIR);
    }
}

#[test]
fn an_ordered_stream_and_a_lone_absence_stay_prompt() {
    let delays = Script::default().steady(S, 0.0, every(0.1, 0.0, 30.0)).assert_exact(PAIR);
    assert_under(&delays[130..280], 1.6);
    let alarms = Script::default().steady(S, 0.0, [0.0, 60.0]).play(UNANSWERED).row_times("unanswered");
    assert!(alarms.len() == 2 && alarms[0] < 18.5 && alarms[1] < 70.5, "{alarms:?}");
}

#[test]
fn partitions_that_are_rarely_written_hold_a_row_back_for_under_seven_seconds() {
    let mut script = Script::default().steady(S, 0.0, every(0.2, 0.0, 120.0));
    for (partition, first, interval) in [(1, 0.0, 17.0), (2, 5.0, 31.0), (3, 75.0, 100.0)] {
        script = script.steady(("s", partition), 0.0, every(interval, first, 120.0));
    }
    let cluster = script.play(PAIR);
    let Timeliness { late, delays, .. } = cluster.timeliness().unwrap();
    assert_eq!(late, 0);
    assert_under(&delays[300..550], 6.0);
}

#[test]
fn a_producer_that_moves_between_partitions_is_not_taken_for_stalled() {
    let turn = |script: Script, at: f64| script.steady(("s", (at / 8.0) as u32 % 2), 0.0, every(0.2, at, at + 7.9));
    let delays = every(8.0, 0.0, 120.0).fold(Script::default(), turn).assert_exact(PAIR);
    assert_under(&delays[350..550], 6.0);
}

#[test]
fn one_statement_s_deadline_makes_no_event_late_for_another() {
    let long = "CREATE SUBSCRIPTION long AS SELECT a.n FROM s a THEN NOT s FOR 1h;";
    let cluster = Script::default().send(S, 0.0, [0.0]).send(S, 110.0, [20.0]).play(&format!("{PAIR}{long}"));
    assert_eq!(cluster.timeliness().unwrap().late, 1, "it is late for the long deadline");
    assert_eq!([cluster.row_times("pair").len(), cluster.row_times("seen").len()], [1, 2]);
}

#[test]
fn an_event_from_the_future_neither_starts_a_stream_s_time_nor_ends_a_stall() {
    for delay in [30.0, YEAR] {
        Script::default().send(S, 0.0, [3_000.0]).steady(S, delay, every(1.0, 20.0, 40.0)).assert_exact(PAIR);
    }
    let script = Script::default().steady(S, 0.0, every(0.5, 0.0, 60.0)).send(S, 66.0, [86.0]);
    script.send(S, 75.0, every(0.5, 60.0, 75.0)).assert_exact(PAIR);
}

#[test]
fn files_that_run_up_to_the_present_are_waited_for_like_history() {
    let file = |start: f64| every(10.0, start - 3_600.0, 60.0);
    Script::default().send(S, 60.0, file(60.0)).send(T, 85.0, file(61.0)).assert_exact(UNANSWERED);
}

#[test]
fn a_stall_is_waited_for_early_in_a_stream_after_another_stall_and_after_harmless_pauses() {
    let stalled = |script: Script, from, to| script.send(S, to, every(0.5, from, to));
    stalled(Script::default().steady(S, 0.0, [0.0, 1.0, 2.0]), 3.0, 23.0).assert_exact(PAIR);
    let script = stalled(Script::default().steady(S, 0.0, every(0.5, 0.0, 60.0)), 60.0, 66.0);
    stalled(script.steady(S, 0.0, every(0.5, 66.1, 67.5)), 67.5, 87.0).assert_exact(PAIR);
    let bursts = every(16.0, 30.0, 70.0).flat_map(|start| every(0.5, start, start + 10.0));
    stalled(Script::default().steady(S, 0.0, [0.0]).steady(S, 0.0, bursts), 72.0, 90.0).assert_exact(PAIR);
}

#[test]
fn times_in_whole_minutes_may_repeat() {
    // A scenario starts at the first poll after a whole minute.
    let minute_of = |at: f64| (at / 60.0).floor() * 60.0 - POLL_INTERVAL as f64 / 1e6;
    let script = every(13.0, 1.0, 110.0).fold(Script::default(), |script, at| script.send(S, at, [minute_of(at)]));
    script.assert_exact(PAIR);
}

#[test]
fn a_burst_in_a_rare_partition_holds_no_row_back_for_long() {
    let script = Script::default().steady(S, 0.0, every(0.2, 0.0, 120.0)).steady(("s", 1), 0.0, every(0.4, 70.0, 72.1));
    assert_under(&script.assert_exact(PAIR)[300..550], 6.0);
}

#[test]
fn one_old_event_in_a_quiet_partition_is_forgotten() {
    let script = Script::default().steady(S, 0.0, every(1.0, 0.0, 450.0)).steady(("s", 1), 120.0, [1.0]);
    assert_under(&script.assert_exact(PAIR)[380..440], 6.0);
}

#[test]
fn a_straggler_is_late_only_the_first_time() {
    let script = Script::default().steady(S, 0.0, every(0.2, 0.0, 100.0)).steady(S, 15.0, [30.0, 60.0, 90.0]);
    assert_eq!(script.play(PAIR).timeliness().unwrap().late, 1);
}
