"""Rewrites Sigma's regular expressions, which are PCRE, in the syntax of Rust's `regex` crate.

pySigma has already checked the syntax, so the tokens here need only be told apart.
"""

import re

from sigma.types import SigmaRegularExpression

from . import patterns
from .cepsl import Unsupported

_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|0[0-7]{0,2}|.)"
_TOKEN = re.compile(
    rf"""(?P<escape>{_ESCAPE})
    | (?P<opening>\[\^?) (?P<members>\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*) \]
    | (?P<quantifier>(?:[*+?]|\{{[0-9]+(?:,[0-9]*)?\}}|\{{,[0-9]+\}})[?+]?)
    | (?P<comment>\(\?\#[^)]*\))
    | (?P<group>\(\?(?:P<\w+>|[ims]*(?:-[ims]+)?[:)]))
    | (?P<extension>\(\?.)
    | .""",
    re.VERBOSE | re.DOTALL,
)
_ATOM = rf"{_ESCAPE}|\[:\^?[a-z]+:\]|."
_MEMBER = re.compile(rf"(?P<first>{_ATOM})(?:-(?P<last>{_ATOM}))?", re.DOTALL)
# PCRE's `$` also matches before a line break that ends the text.
_END = r"\n?$"


def translate(value: SigmaRegularExpression) -> str:
    if value.contains_placeholder():
        raise Unsupported("a regular expression has a placeholder that no pipeline has filled")
    source = value.escape(escape_escape_char=False)
    is_multiline = re.search(r"\(\?[is]*m", source) is not None
    return "".join(_token(token, is_multiline) for token in _TOKEN.finditer(source))


def depends_on_escapes(regex: str) -> bool:
    """Whether `regex` could match a value but miss the JSON text of a record that has the value."""
    tokens = (token[0] for token in _TOKEN.finditer(regex))
    return any(token in ("^", "$", r"\A", r"\z", r"\\", '"', r"\n", r"\r", r"\t") for token in tokens)


def respell(regex: str, spell: patterns.Spelling) -> str:
    """Respells each character that stands for itself in a translated `regex`, outside its classes."""
    ignores_case = re.search(r"\(\?[ms]*i", regex) is not None

    def respelled(token: re.Match[str]) -> str:
        character = token[0].removeprefix("\\")
        if len(character) != 1 or token[0] in ".*+?()|" or (character.isascii() and character.isalnum()):
            return token[0]
        return spell(character, not ignores_case)

    return _TOKEN.sub(respelled, regex)


def _token(token: re.Match[str], is_multiline: bool) -> str:
    text = token[0]
    if token["escape"]:
        return {r"\A": text, r"\b": text, r"\B": text, r"\Z": r"\n?\z"}.get(text) or _escape(text)
    if token["opening"]:
        return token["opening"] + _MEMBER.sub(_member, token["members"]) + "]"
    if token["quantifier"]:
        if len(text) > 1 and text.endswith("+"):
            raise Unsupported(f"Surmise's regular expressions have no possessive quantifier, such as {text}")
        return text.replace("{,", "{0,")
    if token["extension"]:
        raise Unsupported(f"Surmise's regular expressions have no look-around or other group that starts with {text}")
    if token["comment"]:
        return ""
    if text == "$" and not is_multiline:
        return _END
    return patterns.escape(text) if text in "{}]" else text


def _member(member: re.Match[str]) -> str:
    """A character or a range of a class. Rust reads a bare `[`, `&&`, `--` or `~~` there as an operator."""
    return "-".join(_atom(atom) for atom in member.groups() if atom is not None)


def _atom(atom: str) -> str:
    if atom == r"\b":
        return r"\x08"
    return _escape(atom) if atom.startswith("\\") else patterns.escape(atom)


def _escape(escape: str) -> str:
    kind = escape[1]
    if kind == "0":
        return f"\\x{int(escape[1:], 8):02x}"
    if kind in "adDfnrsStuUvwWx":
        return escape
    if kind.isascii() and kind.isalnum():
        raise Unsupported(f"Surmise's regular expressions have no back-reference or other escape such as {escape}")
    return patterns.escape(kind)
