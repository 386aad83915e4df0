"""Tests the items of an array one by one.

A TEXT column has an array as its JSON. That is rewritten as the plain items, with a separator around each.
"""

import re

from sigma.types import SigmaString

from . import patterns
from .cepsl import Condition, Search, any_of, literal
from .streams import Stream

_SEPARATOR = "␟"
# While an array is rewritten, the separator and a letter stand for one character.
_BACKSLASH, _QUOTE, _GAP = (_SEPARATOR + letter for letter in "bqg")
_CONTROLS = {r"\n": "0a", r"\r": "0d", r"\t": "09", r"\u0000": "00"}
_STAND_IN = "\ufffd"
_JSON_SYNTAX = re.compile(r'"|\[\{|\}\]')


def field_test(stream: Stream, field: str, prefix: str, value: SigmaString) -> Condition:
    """The test that the field is the value, or is an array of which one item is."""
    text = stream.text(field, prefix)
    may_fit_array = value.contains_special() and not re.match(r"[^*?\[]", str(value))
    # A value that spells out JSON is meant for the whole text.
    if not may_fit_array or _JSON_SYNTAX.search(patterns.text_of(value)):
        whole = patterns.like(text, value)
    else:
        whole = patterns.like(text, value, guard=f"{_items(stream, field, prefix)} IS NULL")
    return any_of([whole, item_test(stream, field, prefix, value)])


def item_test(stream: Stream, field: str, prefix: str, value: SigmaString) -> Condition:
    items = _items(stream, field, prefix)
    # An index serves a column, but not an expression.
    guard = None if stream.is_declared else f"{stream.text(field, prefix)} LIKE '[%'"
    item = patterns.rewrite(value, lambda part: part.replace(_SEPARATOR, _STAND_IN))
    start = "" if value.startswith(patterns.WILDCARD) else _SEPARATOR
    end = "" if value.endswith(patterns.WILDCARD) else _SEPARATOR
    if patterns.has_inner_wildcard(value):
        regex = patterns.regex_of_core(item, patterns.plainly, f"[^{_SEPARATOR}]")
        return Search(items, (start + regex + end,), guard=guard)
    form = (start and "%" + start) + "{}" + (end and end + "%")
    return patterns.like(items, item, form, guard)


def _items(stream: Stream, field: str, prefix: str) -> str:
    """The separated items of the field, or null unless it is an array of several."""
    if not stream.is_declared:
        return _items_of_strings(stream.text(field, prefix))
    text = stream.text(field)
    hidden = _replace(text, {_SEPARATOR: _STAND_IN, "'": _QUOTE})
    array = f"""CASE WHEN LEFT({text}, 2) IN ('["', '[{{') THEN {hidden} END"""
    # A list has each object as a text, and CONCAT writes a list as `('a', 'b')`.
    items = f"CONCAT({stream.computed(f'{field} as LIST', 'LIST', array)})"
    separated = _replace(_inside(items), {"', '": _GAP, _QUOTE: "'"})
    has_several = f"""{items} LIKE {literal("('%', '%')")}"""
    formula = f"CASE WHEN {has_several} THEN {_enclose(separated)} END"
    return stream.computed(f"items of {field}", "TEXT", formula, prefix)


def _items_of_strings(text: str) -> str:
    """No expression makes a list, so without a computed column only an array of strings can be split."""
    items = _replace(_inside(text), {_SEPARATOR: _STAND_IN, "\\\\": _BACKSLASH, '\\"': _QUOTE, '","': _GAP})
    for escape, code in _CONTROLS.items():
        items = f"REPLACE({items}, '{escape}', DECODE('{code}', 'hex'))"
    items = _replace(items, {_BACKSLASH: "\\", _QUOTE: '"'})
    return f"""CASE WHEN {text} LIKE '["%","%"]' AND {text} NOT LIKE '%,{{"%":%' THEN {_enclose(items)} END"""


def _inside(array: str) -> str:
    """The array without its brackets, and without its first and last quotes."""
    return f"LEFT(SUBSTRING({array}, 3), -2)"


def _enclose(items: str) -> str:
    return f"'{_SEPARATOR}' || {_replace(items, {_GAP: _SEPARATOR})} || '{_SEPARATOR}'"


def _replace(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        text = f"REPLACE({text}, {literal(old)}, {literal(new)})"
    return text
