"""An event is written as `a1`: its kinds, each of which is a rule, and its second. `a1:x` gives it a value."""

import random
import re

import pytest
from conftest import convert, rule
from sigma.exceptions import SigmaError

START = 1767603600


def base(kind, product="app"):
    return rule({"kind|contains": kind}, kind, {"product": product}, name=kind)


def correlation(kind, rules, title="Alert", **more):
    body = {"type": kind, "rules": list(rules), "group-by": ["user"], "timespan": "10s", **more}
    return {"title": title, "name": title.lower(), "correlation": body}


def events(text, **fields):
    found = re.findall(r"([a-z]+)(\d+)(?::(\w+))?", text)
    return [{"ts": START + int(s), "kind": k, "value": v or None, "user": "kim", **fields} for k, s, v in found]


def seconds(rows, title="Alert"):
    times = (row["time"] for row in rows if row["data"].get("rule_title") == title)
    return [int(time[14:16]) * 60 + int(time[17:19]) for time in times]


@pytest.mark.parametrize(
    ("kind", "rules", "condition", "history", "wanted"),
    [
        ("event_count", "a", {"gte": 3}, "a8 a9 b10 a11 a12 a20 a21 a40", [11, 21]),
        ("event_count", "a", {"gt": 2}, "a0 a5 a11 a15", [15]),
        ("event_count", "ab", {"gte": 3}, "ab1 a2 b3", [3]),
        ("event_count", "a", {"lt": 2}, "a1 a2 a11", [20]),
        ("event_count", "a", {"lte": 2}, "a1 a2 a11 a12 a13", [10]),
        ("event_count", "a", {"eq": 2}, "a1 a2 a3 a11 a12 a21", [20]),
        ("event_count", "a", {"neq": 2}, "a1 a2 a3 a11 a12 a21", [10, 30]),
        ("event_count", "a", {"lt": 1}, "a1 a11 a40", [30, 60]),
        ("value_count", "a", {"gte": 2, "field": "value"}, "a1:x a2:x a3 a4:y a30:z", [4]),
        ("value_count", "a", {"gte": 3, "field": ["kind", "value"]}, "a1:bc a2:bc ab3:c a4:c", [4]),
        ("temporal", "ab", None, "b1 a12 a15 b22 b23", [22]),
        ("temporal", "ab", None, "ab1", [1]),
        ("temporal", "abc", {"gte": 2}, "a1 a2 c3", [3]),
        ("temporal", "abc", {"lt": 2}, "a1 a2 a11 b12", [10]),
        ("temporal", "abc", "a and (b or c)", "b1 c2 a3", [3]),
        ("temporal_ordered", "ab", None, "b1 a2 a3 b4 b5 a20 b31", [4]),
        ("temporal_ordered", "abc", None, "a1 c2 b3 a20 b25 c30", [30]),
        ("temporal_ordered", "aa", None, "a1 a12 a13", [13]),
    ],
)
def test_when_it_fires(run, kind, rules, condition, history, wanted):
    program = convert(*map(base, dict.fromkeys(rules)), correlation(kind, rules, condition=condition))
    rows = run(program, app=events(history) + events(history, user=None))
    assert seconds(rows) == wanted
    assert [row["data"]["user"] for row in rows] == ["kim"] * len(wanted)


@pytest.mark.parametrize("rules", ["ab", "abc"])
@pytest.mark.parametrize(
    ("kind", "condition"),
    [
        ("event_count", {"gte": 3}),
        ("value_count", {"gte": 3, "field": "value"}),
        ("temporal", None),
        ("temporal", {"gte": 2}),
        ("temporal_ordered", None),
    ],
)
def test_aliases_and_log_sources_against_a_naive_evaluator(run, kind, condition, rules):
    draw = random.Random(1)
    history = [(second, draw.choice(rules), draw.choice("uv"), draw.choice("wxyz")) for second in range(600)]
    history = draw.sample(history, 300)
    history.sort()

    def holds(window):
        kinds = "".join(event[1] for event in window)
        if kind == "temporal_ordered":
            return re.search(".*".join(rules) + "$", kinds)
        counts = {"event_count": len(window), "value_count": len({e[3] for e in window}), "temporal": len(set(kinds))}
        return counts[kind] >= (condition or {"gte": len(rules)})["gte"]

    wanted, quiet_until = [], {}
    for event in list(history):
        now, _, who, _ = event
        if now < quiet_until.get(who, 0):
            # A temporal correlation need not fire again on the hits of its quiet time.
            if kind.startswith("temporal"):
                history.remove(event)
        elif holds([e for e in history if e[2] == who and now - 10 <= e[0] <= now]):
            wanted.append((now, who))
            quiet_until[who] = now + 10

    fields = {each: "owner" if each == "b" else "user" for each in rules}
    alert = correlation(kind, rules, condition=condition, aliases={"who": fields}, **{"group-by": ["who"]})
    program = convert(*(base(each, "other" if each == "b" else "app") for each in rules), alert)
    records = [{"ts": START + s, "kind": k, fields[k]: who, "value": v} for s, k, who, v in history]
    rows = run(program, app=[r for r in records if "user" in r], other=[r for r in records if "owner" in r])
    rows = [row for row in rows if "rule_title" in row["data"]]
    assert len(wanted) > 5
    assert list(zip(seconds(rows), (row["data"]["who"] for row in rows), strict=True)) == wanted


def test_generate_keeps_the_alerts_of_the_rules(run):
    silent = correlation("event_count", "ab", "Other", condition={"gte": 9})
    alert = correlation("event_count", "a", condition={"gte": 2}, generate=True)
    rows = run(convert(base("a"), base("b"), silent, alert), app=events("a1 a2 b3"))
    assert [seconds(rows, title) for title in ["a", "b", "Alert"]] == [[1, 2], [], [2]]


def test_an_event_may_follow_the_end_of_a_long_burst(run):
    burst = correlation("event_count", "a", "Burst", condition={"gte": 2})
    program = convert(correlation("temporal_ordered", ["burst", "b"]), burst, base("a"), base("b"))
    rows = run(program, app=events("b0 a1 a2 a5 a9 b15 a40 b41"))
    assert [seconds(rows), seconds(rows, "Burst")] == [[15], []]


def test_a_count_of_correlations_counts_their_alerts(run):
    burst = correlation("event_count", "a", "Burst", condition={"gte": 2})
    alert = correlation("event_count", ["burst"], condition={"gte": 2}, timespan="1m", generate=True)
    rows = run(convert(base("a"), burst, alert), app=events("a1 a2 a3 a4 a30 a31"))
    assert [seconds(rows), seconds(rows, "Burst")] == [[31], [2, 31]]


def test_a_row_has_the_group_the_fields_and_the_count(run):
    alert = {**correlation("event_count", "a", condition={"gte": 2}), "fields": ["value"], "level": "low"}
    [row] = run(convert(base("a"), alert), app=events("a1:x a2:y"))
    heading = {"rule_title": "Alert", "rule_id": None, "rule_level": "low"}
    assert row["data"] == {**heading, "user": "kim", "value": "y", "count": 2}


def test_without_group_by_all_events_count_together(run):
    program = convert(base("a"), correlation("event_count", "a", condition={"gte": 2}, **{"group-by": None}))
    assert seconds(run(program, app=events("a1") + events("a2", user="lee"))) == [2]


def test_an_event_with_no_time_is_reported(run):
    with pytest.raises(AssertionError, match="event time"):
        run(convert(base("a"), correlation("event_count", "a", condition={"gte": 1})), app=[{"kind": "a"}])


@pytest.mark.parametrize(
    ("alert", "cause"),
    [
        (correlation("temporal_ordered", "ab", condition={"gte": 1}), "all of its rules"),
        (correlation("temporal", "ab", condition="a and not b"), "`not`"),
        (correlation("value_median", "a", condition={"gte": 1, "field": "value"}), "value_median"),
        (correlation("temporal", "ab", aliases={"user": {"c": "owner"}}), "not among its rules"),
        (correlation("temporal", ["a", "burst"], **{"group-by": ["host"]}), "does not group by"),
        (correlation("temporal", ["a", "alert"]), "chain"),
    ],
)
def test_refusal(alert, cause):
    with pytest.raises(SigmaError, match=cause):
        convert(base("a"), base("b"), correlation("event_count", "a", "Burst", condition={"gte": 2}), alert)
