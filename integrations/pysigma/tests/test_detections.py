"""Each case is a detection, the events that it must find, and the events that it must not."""

import base64
import json

import pytest
from conftest import convert, rule

ABSENT = {}


def f(*values):
    return [{"f": value} for value in values]


def in_base64(text, encoding="utf-8"):
    return base64.b64encode(text.encode(encoding)).decode()


CASES = {
    "equality ignores case": ({"f": "Ärger"}, f("ärger", "ÄRGER"), [*f("ärgern", "", None), ABSENT]),
    "cased": ({"f|cased": "Ab"}, f("Ab"), f("ab")),
    "cased before other modifiers": ({"f|cased|windash|contains": "-Ab"}, f("x /Ab"), f("x /ab")),
    "wildcards": ({"f": "a?c*e"}, f("abce", "a\ncdde"), f("ace", "abc")),
    "escaped wildcards": ({"f": r"a\*\?"}, f("a*?"), f("abc", "a*c")),
    "characters of LIKE": ({"f": "5%_'\""}, f("5%_'\""), f("50_'\"", "5%x'\"")),
    "backslashes": ({"f|endswith": "\\a\\\\*\\"}, f("c:\\a\\b\\"), f("c:\\ab\\", "c:\\a\\b")),
    "all": ({"f|contains|all": ["a", "b"]}, f("ba"), f("a", "b")),
    "any value": ({"f": "*"}, f("", "a", 1), [ABSENT]),
    "empty string": ({"f": ""}, f(""), [*f("a", None), ABSENT]),
    "null": ({"f": None}, [*f(None), ABSENT], f("", 0, False)),
    "exists": ({"f|exists": True}, f("", None, False, {"a": 1}, []), [ABSENT, {"g": '"f": null'}]),
    "does not exist": ({"f|exists": False}, [ABSENT], f("", None)),
    "not of an absent field": (
        {"a": {"g": "x"}, "b": {"f": "y"}, "condition": "a and not b"},
        [{"g": "x"}, {"g": "x", "f": "z"}],
        [{"g": "x", "f": "y"}, ABSENT],
    ),
    "not twice": ({"a": {"f": "y"}, "condition": "not (not a)"}, f("y"), [*f("z"), ABSENT]),
    "list of conditions": ({"a": {"f": "x"}, "b": {"f": "y"}, "condition": ["a", "b"]}, f("x", "y"), f("z")),
    "neq": ({"f|neq": ["a", "b"]}, [*f("c"), ABSENT], f("A", "b")),
    "number": ({"f": [22, 1.5]}, f(22, "22", 22.0, "0x16", 1.5, "1.50", [1, 22]), f(220, "-", True, [1, 220], {})),
    "number as text": ({"f": ["22", "1.5"]}, f(22, "22", 1.5), f(220)),
    "large number": ({"f": 2**63}, f(2**63, "0x8000000000000000"), f(2**63 + 1)),
    "comparison": ({"f|gte": 10, "f|lt": 20.5}, f(10, "11", 20.25), [*f(9, "9", 20.5, "many"), ABSENT]),
    "true": ({"f": True}, f(True, "True", 1), [*f(False, "false", 0), ABSENT]),
    "false as text": ({"f": "false"}, f(False, "FALSE"), [*f(True), ABSENT]),
    "regex": ({"f|re": r"^a\d{2}$"}, f("a12", "a12\n"), f("A12", "ba12", "x\na12")),
    "regex flags": ({"f|re|i|m|s": "^a.b$"}, f("x\nA\nB\ny"), f("xa-b")),
    "regex that Rust reads otherwise": (
        {"f|re": r"\<a{b}[[&&~~-]x{,2}\/\"'\Z"},
        f("<a{b}[x/\"'", "<a{b}&/\"'"),
        f("a"),
    ),
    "long regex": ({"f|re": r"^\w{1,64}@"}, f("kim@"), f("@")),
    "cidr": (
        {"f|cidr": ["10.0.0.0/8", "2001:db8::/32"]},
        f("10.1.2.3", "2001:DB8::1"),
        [*f("110.1.2.3", "-", "::1"), ABSENT],
    ),
    "base64": ({"f|base64": "ping"}, f(in_base64("ping")), f("ping")),
    "base64offset": (
        {"f|wide|base64offset|contains": "ping"},
        f(*(in_base64(start + "ping x", "utf-16le") for start in ["", "a", "ab"])),
        f(in_base64("ping x")),
    ),
    "wide": ({"f|wide|contains": "ab"}, f("a\0b\0"), f("ab")),
    "windash": ({"f|windash|contains": " -s"}, f("a -s", "a /s", "a \u2013s"), f("a +s")),
    "fieldref": ({"f|fieldref": "g"}, [{"f": "A", "g": "a"}], [{"f": "a", "g": "ab"}, *f("a"), ABSENT]),
    "fieldref contains": ({"f|fieldref|contains": "g"}, [{"f": "a%c", "g": "%"}], [{"f": "abc", "g": "%"}]),
    "fieldref startswith": ({"f|fieldref|startswith": "g"}, [{"f": "ab", "g": "A"}], [{"f": "ba", "g": "a"}]),
    "fieldref endswith": ({"f|fieldref|endswith": "g"}, [{"f": "ba", "g": "A"}], [{"f": "ab", "g": "a"}]),
    "time parts": (
        {"f|year": 2026, "f|month": 1, "f|day": 5, "f|hour|gte": 22, "f|minute": 7},
        f("2026-01-05T23:07:00Z", "2026-01-05 22:07:59.123", 1767650820),
        f("2026-01-05T21:07:00Z", "late"),
    ),
    "week": ({"f|week": 1}, f("2025-12-29", "2026-01-04"), f("2026-01-05", "2027-01-01")),
    "keywords": (["fail*root", 4711], f("x FAILED for root y", 4711), f("root failed")),
    "all keywords": ({"|all": ["one", "two"]}, [{"f": "two", "g": "one"}], f("one")),
    "keywords that JSON escapes": (
        ['c:\\tmp "x"', "é/<"],
        [*f('run C:\\TMP "x"', "é/<"), '{"f": "é/<"}', r'{"f": "\u00e9\/<"}', r'{"f": "é/\u003c"}'],
        f("c:tmp x"),
    ),
    "keyword regex": ({"|re": r"id=\d+"}, f("an id=7"), f("an id=x")),
    "dotted field": ({"a.b": "x"}, [{"a": {"b": "x"}}, {"a.b": "x"}, {"a": [{"b": "y"}, {"b": "x"}]}], [{"a": "x"}]),
    "object and its field": ({"a|contains": "x", "a.b": "y"}, [{"a": {"b": "y", "c": "x"}}], [{"a": {"b": "y"}}]),
    "odd fields": (
        {'c-uri "x"': "a", "select": "b", "raw": "c", "event time": "d", ".e": "e"},
        [{'c-uri "x"': "a", "select": "b", "raw": "c", "event time": "d", ".e": "e"}],
        [ABSENT],
    ),
    "fields that differ in case": ({"F": "a", "f": "b"}, [{"F": "a", "f": "b"}], [{"F": "b", "f": "a"}, *f("b")]),
    "array": ({"f": "a\\b"}, f(["A\\b"], ["x", "a\\b"]), f(["a\\bc", "x"], [])),
    "wildcards stay within an item": (
        {"f": ["10.*.1", "a?z"]},
        f(["8.8.8.8", "10.0.0.1"], ["x", "A\nZ"], ["x", 'a"z'], "10.2.1"),
        f(["10.0.0.5", "8.8.8.1"], ["a", "z"], ["x", "110.0.1"]),
    ),
    "contains stays within an item": (
        {"f|contains": ["a*z", ",", "[", "nc"]},
        f(["x", "-a-z-"], ["x", ","], [",", "x"], "a,b", "[b", ["x", "\\nc"], [{"k": "sync"}, "x"]),
        f(["ab", "yz"], ["x", "\ncat"], [{"k": "a"}, {"k": "z"}]),
    ),
    "an item is the whole of a top-level item": (
        {"f": "evil.com"},
        f([{"x": 1}, "evil.com", {"y": 1}], ["x\\", "evil.com"], [["x", "evil.com"]]),
        f([{"x": "evil.com"}, {"y": 1}], [{"x": ["a", "evil.com", "b"]}, 1], ['x"evil.com', "y"], ["x␟evil.com", "y"]),
    ),
    "quotes in items": ({"f": ["'a", "b', 'c"]}, f(["", "'a"], ["b', 'c", "x"]), f(["b", "c"], ["'", "a"])),
    "cased item": ({"f|cased": ["Ab", "C*d"]}, f(["Ab", "x"], ["x", "Cd"]), f(["ab", "cd"])),
    "number in an array's object": ({"f": 22}, f([22, {"a": 1}]), f([{"a": "22"}, 1])),
    "JSON of a whole array": ({"f|contains": '"sh","-c"'}, f(["sh", "-c"]), f(["sh", "x", "-c"])),
    "exists at the top": (
        {"f|exists": True},
        [{"g": {"h": [{"i": '}"'}]}, "f": None}, {"F": None}],
        [{"g": {"f": None}}, {"g": [{"f": None}]}, {"g": "}", "h": {"f": None}}, {'x"f': None}],
    ),
    "exists at a path": (
        {"a.b|exists": True},
        [{"a": {"c": {}, "b": None}}, {"a.b": None}, {"a": [{"c": 1}, {"b": None}]}, {"a": [{"b": []}]}],
        [{"a": {"c": 1}, "d": {"b": None}}, {"a": [1], "d": {"b": None}}, {"b": None}, {"a": {"c": {"b": None}}}],
    ),
    "exists at a long path": ({"a." * 7 + "é|exists": True}, [{"a." * 7 + "é": None}], [{"é": None}]),
    "keywords in any escapes": (
        ["sh -c 'x'", "x=1", "Ошибка", "a+😀"],
        [r'{"f": "sh -c \u0027x\u0027"}', r'{"f": "x\u003D1"}', r'{"f": "a\u002b😀"}', *f("ОШИБКА", "ошибка", "a+😀")],
        f(r"x\u003d1", "ошибки"),
    ),
    "cased keyword": ({"|cased": "Éa"}, f("Éa"), f("éa", "ÉA")),
    "keywords start outside escapes": (["nc", "00e9", "\\t"], f("nc", "\\nc", "\nnc", "\\t"), f("a\ncat", "é", "\t")),
    "wildcards in keywords": (
        ["x?z", "wget*sh", "q*nc"],
        f("x\nz", "xéz", "x😀z", 'wget "a" | sh'),
        [{"f": "wget", "g": "sh"}, *f("q\ncat", "xaaz")],
    ),
    "keyword regex in any escapes": ({"|re|i": "é=[0-9]|nc"}, [r'{"f": "\u00c9\u003d1"}', *f("NC")], f("a\ncat")),
    "many keywords": ([f"a-long/keyword={n}" for n in range(600)], f("a-long/keyword=599"), f("a-long/keyword=")),
    "address with a zone": ({"f|cidr": "fe80::/10"}, f("fe80::1%12", "fe80::1%eth0", "fe80::1"), f("::1%12", "%")),
    "number as it is written": (
        {"f": ["1.10", "1e3"]},
        ['{"f": 1.10}', '{"f":[2,1.10]}', '{"f":1e3}', *f("1.10")],
        ['{"f": 1.1, "g": 1.10}', '{"f": 11.10}', '{"g": {"f": 1.10}}', *f("1.1", 1000)],
    ),
    "start of an array's item": ({"f|startswith": "ab"}, f(["x", "abc"]), f(["x", "cab"])),
}


@pytest.mark.parametrize("name", CASES)
def test_detection(run, name):
    detection, hits, misses = CASES[name]
    lines = [event if isinstance(event, str) else json.dumps(event) for event in hits + misses]
    numbered = [line[:-1] + ("" if line == "{}" else ", ") + f'"n": {n}}}' for n, line in enumerate(lines)]
    rows = run(convert(rule(detection), fields="n"), app=numbered)
    assert [int(row["data"]["n"]) for row in rows] == list(range(len(hits)))


def test_keywords_in_csv_have_no_escapes(run):
    program = convert(rule(["new", 'say "x"', "c:\\tmp"]), fields="n")
    rows = run(program, app=["n,f", "0,c:\\new", '1,"say ""x"""', "2,c:\\tmp", "3,old"])
    assert [row["data"]["n"] for row in rows] == ["0", "1", "2"]


def test_a_stream_that_exists_has_items_and_zones(run):
    stream = "CREATE STREAM app (ts TIMESTAMP, f TEXT FORMAT 'any');"
    program = convert(
        rule({"a": {"f": "a*z"}, "b": {"f|cidr": "fe80::/10"}, "condition": "a or b"}), create_stream="no"
    )
    events = [{"ts": "2026-01-05", **event} for event in f(["x", "abz"], ["ab", "yz"], "fe80::1%2")]
    assert [row["data"]["f"] for row in run(stream + program, app=events)] == ['["x","abz"]', "fe80::1%2"]


def test_a_filter_narrows_its_rule(run):
    exclusion = {"rules": ["shell"], "admin": {"user": "root"}, "condition": "not admin"}
    narrowing = {"title": "Not root", "logsource": {"product": "app"}, "filter": exclusion}
    program = convert(rule({"f": "sh"}, name="shell"), narrowing)
    rows = run(program, app=[{"f": "sh", "user": "root"}, {"f": "sh", "user": "kim"}, {"f": "sh"}])
    assert [row["data"]["user"] for row in rows] == ["kim", None]
