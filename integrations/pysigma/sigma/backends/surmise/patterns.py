"""Turns Sigma's strings into the patterns of LIKE."""

import json
import re
from collections.abc import Callable

from sigma.types import SigmaString, SpecialChars

_WILDCARD = SpecialChars.WILDCARD_MULTI


def of_field(value: SigmaString) -> str:
    return value.convert(wildcard_multi="%", wildcard_single="_", add_escaped="\\")


def of_array_item(value: SigmaString) -> list[str]:
    """The patterns that find the value as an item in the JSON text of an array, unless `of_field` already does."""
    item = value.map_str_parts(escape)
    if item == value and value.startswith(_WILDCARD) and value.endswith(_WILDCARD):
        return []
    start = "" if value.startswith(_WILDCARD) else '%"'
    end = "" if value.endswith(_WILDCARD) else '"%'
    return [f"[{start}{of_field(item)}{end}]"]


def of_keyword(value: SigmaString) -> list[str]:
    """The patterns that find the value anywhere in a record, in each way that JSON's writers usually escape it."""
    start = "" if value.startswith(_WILDCARD) else "%"
    end = "" if value.endswith(_WILDCARD) else "%"
    return list(dict.fromkeys(start + of_field(value.map_str_parts(spell)) + end for spell in _SPELLINGS))


def escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _escape_all_but_ascii(text: str) -> str:
    return json.dumps(text)[1:-1]


def _escape_slashes_too(text: str) -> str:
    return _escape_all_but_ascii(text).replace("/", "\\/")


def _escape_html_too(text: str) -> str:
    return re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", escape(text))


_SPELLINGS: list[Callable[[str], str]] = [str, escape, _escape_all_but_ascii, _escape_slashes_too, _escape_html_too]
