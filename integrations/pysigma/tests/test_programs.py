"""Streams, names, rows, options and refusals."""

import re

import pytest
from conftest import convert, rule
from sigma.collection import SigmaCollection
from sigma.exceptions import SigmaError
from sigma.processing.pipeline import ProcessingPipeline

from sigma.backends.surmise import SurmiseBackend

ID = "5c1d7a52-0d0e-4d0b-9d57-0a8f1e3b6c21"


def names(program):
    return re.findall(r"^CREATE OR REPLACE SUBSCRIPTION (\w+)", program, re.MULTILINE)


def test_a_row_names_its_rule_and_keeps_text_as_text(run):
    title = "It's \"; DROP --\n%s \\"
    program = convert(rule({"f": "a"}, title, id=ID, level="high", fields=["G", "g", "rule_id"]))
    [row] = run(program, app=[{"f": "a", "G": 1, "g": 2, "rule_id": 3}])
    assert row["stream"] == "it_s_drop_s_5c1d7a52"
    heading = {"rule_title": title, "rule_id": ID, "rule_level": "high"}
    assert row["data"] == {**heading, "G": "1", "g_2": "2", "rule_id_2": "3"}


def test_a_rule_without_fields_shows_those_that_it_tests(run):
    [row] = run(convert(rule({"a": {"f": "a"}, "b": ["b"], "condition": "a and b"})), app=['{"f":"a","g":"b"}'])
    assert row["data"] == {
        "rule_title": "Rule",
        "rule_id": None,
        "rule_level": None,
        "f": "a",
        "raw": '{"f":"a","g":"b"}',
    }


def test_names_are_unique_and_do_not_depend_on_other_rules(run):
    rules = [rule({"f": "a"}, title) for title in ["7 Zip", "7-zip", "日本", "x" * 256, "Same", "Same"]]
    assert len({row["stream"] for row in run(convert(*rules), app=[{"f": "a"}])}) == len(rules)
    assert names(convert(*rules))[1:3] == names(convert(*rules[1:3]))
    assert names(convert(rule({"f": "a"}))) == names(convert(rule({"g": "b"})))


def test_each_log_source_has_its_own_stream(run):
    sources = {"linux": {"product": "linux", "category": "file"}, "dns": {"category": "dns"}}
    rules = [rule({"f": "a"}, title, source) for title, source in sources.items()]
    rows = run(convert(*rules), linux_file=[{"f": "a"}], dns=[{"f": "b"}])
    assert [row["data"]["rule_title"] for row in rows] == ["linux"]
    assert len(run(convert(*rules, stream="all"), all=[{"f": "a"}])) == 2
    with pytest.raises(SigmaError, match="another log source"):
        convert(rules[1], rule({"f": "a"}, logsource={"product": "dns"}))


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"@timestamp": "2026-01-05T10:00:00+01:00"}, {}),
        ({"UtcTime": "2026-01-05 09:00:00.000", "time": 0.25}, {}),
        ({"eventTime": "2026-01-05T09:00:00Z", "timestamp": "soon"}, {}),
        ({"ts": 1767603600.0}, {}),
        ({"Timestamp": "1767603600000"}, {}),
        ({"at": {"ns": 1767603600000000000}, "ts": 1e9}, {"time": "at.ns"}),
        ({"at": "05/01/2026 09"}, {"time": "at", "time_format": "%d/%m/%Y %H"}),
    ],
)
def test_an_event_has_its_own_time(run, fields, options):
    [row] = run(convert(rule({"f": "a"}, fields=["Timestamp"]), **options), app=[{"f": "a", **fields}])
    assert row["time"] == "2026-01-05T09:00:00.000Z"


def test_csv(run):
    rows = run(
        convert(rule({"port": 22, "|contains": "c:\\x"})), app=["ts,port,path", "2026-01-05,22,c:\\x", ",-,c:\\x"]
    )
    assert [row["time"] for row in rows] == ["2026-01-05T00:00:00.000Z"]


def test_rules_can_read_a_stream_that_exists(run):
    stream = "CREATE STREAM logs (ts TIMESTAMP, port INT, path TEXT);"
    program = convert(
        rule({"port": 22, "path": "a"}, logsource={"product": "linux"}), stream="logs", create_stream="no"
    )
    [row] = run(stream + program, logs=[{"ts": "2026-01-05", "port": port, "path": "A"} for port in (22, 23)])
    assert row["data"]["port"] == 22


def test_a_pipeline_maps_and_drops_fields(run):
    pipeline = ProcessingPipeline.from_yaml("""
        transformations:
        - {type: field_name_mapping, mapping: {f: process.name}}
        - {type: drop_detection_item, field_name_conditions: [{type: include_fields, fields: [g]}]}
    """)
    program = convert(rule({"f": "a", "g": "b"}), processing_pipeline=pipeline)
    assert len(run(program, app=[{"process": {"name": "a"}}, {"f": "a", "g": "b"}])) == 1


def test_a_long_list_is_within_the_limits(run):
    program = convert(rule({"f": [f"h{n}" for n in range(20_000)]}, logsource={"product": "linux"}))
    assert len(run(program, linux=[{"f": "H19999"}, {"f": "h20000"}])) == 1


@pytest.mark.parametrize(
    ("detection", "cause"),
    [
        ({"f|re": "a(?!b)"}, "look-around"),
        ({"f|re": r"(a)\1"}, "back-reference"),
        ({"f|re": "(?x)a b"}, r"starts with \(\?x"),
        ({"f": "a" + "?" * 1000}, "too long"),
        ({"a." * 20 + "b|exists": True}, "too long"),
        ({"|re": "^a"}, "anchor"),
        ({"f|re": [f"a{n}" for n in range(101)]}, "101 regular expressions"),
        ({"f": [f"h{n}" for n in range(20_000)]}, "terms"),
        ({"f|expand": "%admins%"}, "placeholder"),
        ({"f|re|expand": "%admins%"}, "placeholder"),
        ({"f|utf16|base64": "a"}, "byte order mark"),
        ({"f": 2**53 + 1}, "rounded"),
        ({"f" * 256: "a"}, "longer than 255"),
        ({"a.*.b": "a"}, "wildcard"),
        ({"a": {"f": "a"}, "condition": "a and 1 of b*"}, r"name like b\*"),
    ],
)
def test_refusal(detection, cause):
    with pytest.raises(SigmaError, match=f"cannot convert 'Rule'.*{cause}"):
        convert(rule(detection))


def test_a_refused_rule_can_be_skipped(run):
    backend = SurmiseBackend(collect_errors=True)
    program = backend.convert(SigmaCollection.from_dicts([rule({"f|re": "(?=a)"}, "Bad"), rule({"f": "a"}, "Good")]))
    assert [each.title for each, _ in backend.errors] == ["Bad"]
    assert [row["data"]["rule_title"] for row in run(program, app=[{"f": "a"}])] == ["Good"]


@pytest.mark.parametrize(
    "options", [{"lateness": "1s); --"}, {"create_stream": "maybe"}, {"time_format": "%F"}, {"stream": ["a", "b"]}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(SigmaError, match=next(iter(options))):
        convert(rule({"f": "a"}), **options)
