"""Searches a record's text, for keywords and for what a column does not show of a field."""

import re

from sigma.types import SigmaRegularExpression, SigmaString

from . import patterns, regexes
from .cepsl import Condition, Search, Unsupported

# A regular expression cannot count braces, so it skips objects only to this depth.
MAX_OBJECT_DEPTH = 16

_SHORT_ESCAPES = {'"': '"', "\\": "\\\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_NEVER_ESCAPED = re.compile("[A-Za-z0-9 ._-]*")
_MAY_END_AN_ESCAPE = re.compile("[0-9a-fnrtu]", re.IGNORECASE)
_STRING = r'"(?:[^"\\]|\\[ -~])*"'
# JSON outside its strings, but for braces and colons. A class of ASCII compiles to far less than a negated one.
_PLAIN = r"[ +-9A-z]"
# One character. A pair of surrogates counts as one.
_ESCAPE = r"\\(?:u[dD][89abAB][0-f]{2}\\u[0-f]{4}|u(?:[0-9a-cefA-CEF][0-f]|[dD][0-7])[0-f]{2}|[ -t])"
_IN_STRING = rf'(?:[^"\\]|{_ESCAPE})'
_IN_RECORD = rf"(?:[^\\]|{_ESCAPE})"
# The text before a match, which so cannot start within an escape.
_BEFORE = r"^(?:[^\\]|\\u[0-f]{4}|\\[ -t])*"


def keyword_test(raw: str, value: SigmaString) -> Condition:
    text = patterns.text_of(value)
    form = ("" if value.startswith(patterns.WILDCARD) else "%") + "{}"
    form += "" if value.endswith(patterns.WILDCARD) else "%"
    if _NEVER_ESCAPED.fullmatch(text) and not _MAY_END_AN_ESCAPE.match(text) and not patterns.has_inner_wildcard(value):
        return patterns.like(raw, value, form)
    # A keyword with a quote may spell out JSON, so its wildcards may leave a string.
    regex = patterns.regex_of_core(value, _in_json, _IN_RECORD if '"' in text else _IN_STRING)
    return Search(raw, (regex,), _BEFORE)


def keyword_regex_test(raw: str, value: SigmaRegularExpression) -> Condition:
    regex = regexes.translate(value)
    if regexes.depends_on_escapes(regex):
        raise Unsupported("a keyword's regular expression has an anchor or a character that JSON escapes")
    return Search(raw, (f"(?:{regexes.respell(regex, _in_json)})",), _BEFORE)


def has_field(raw: str, field: str, value: str = "") -> Condition:
    """The test that the JSON has the field at its own path, and that the regular expression `value` follows it."""
    members = f"(?:{_PLAIN}|:|{_STRING})*"
    for _ in range(MAX_OBJECT_DEPTH):
        members = rf"(?:{_PLAIN}|:|{_STRING}|\{{{members}\}})*"
    # Without a colon, the search cannot pass from an array's items to a later field.
    items = rf"(?:{_PLAIN}|{_STRING}|\{{{members}\}})*"
    names = ("".join(_in_json(each, False) for each in name) for name in field.split("."))
    path = rf'(?:\.|"\s*:{items}\{{{members}")'.join(names)
    return Search(raw, (rf'^ *\{{{members}"{path}"\s*:{value}',))


def has_number(raw: str, field: str, number: str) -> Condition:
    """The test that the field, or an item of it, is a JSON number that is written in just this way."""
    return has_field(raw, field, rf"(?:(?:{_PLAIN}|{_STRING})*[\s\[,])?{re.escape(number)}[\s,\]}}]")


def _in_json(character: str, is_cased: bool) -> str:
    """A `Spelling` for each way in which JSON's writers give a character."""
    plain = patterns.plainly(character, is_cased)
    if _NEVER_ESCAPED.fullmatch(character):
        return plain
    forms = [] if character == "\\" else [plain]
    if character in _SHORT_ESCAPES:
        forms.append(r"\\" + _SHORT_ESCAPES[character])
    for each in patterns.cases(character, is_cased):
        units = re.findall("....", each.encode("utf-16-be").hex())
        forms.append("".join(r"\\u" + "".join(patterns.plainly(digit, False) for digit in unit) for unit in units))
    return f"(?:{'|'.join(forms)})"
