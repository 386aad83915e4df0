"""Refuses a statement that may pass one of Surmise's limits, since Surmise would then refuse the whole program."""

import re
from itertools import pairwise

from .cepsl import Unsupported

MAX_STATEMENT_BYTES = 1 << 20
MAX_COLUMNS = 1_000
MAX_FIELD_DEPTH = 32
MAX_STEPS = 64
MAX_ALL_OF_MEMBERS = 16
MAX_DURATION_SECONDS = 36_525 * 86_400
MAX_TERMS = 100_000
BYTES_PER_TERM = 64
# An expression may be 64 levels deep. A pair of parentheses can add two, and a test needs a few.
MAX_PARENTHESES = 28
MAX_REGEXES = 100
MAX_REGEX_BYTES = 1 << 16
MAX_CASELESS_REGEX_CLASSES = 200

_TOKEN = re.compile(r"""(?:'[^']*')+|(?:"[^"]*")+|\w+|[^\s\w]""")
_REGEX_CLASS = re.compile(r"\[|\\[dDsSwW]")
_IGNORES_CASE = re.compile(r"\(\?[a-z]*i")


def ensure_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise Unsupported(f"it needs {count:,} {what}, but the limit is {limit:,}")


def check_statement(statement: str) -> None:
    ensure_at_most(MAX_STATEMENT_BYTES, len(statement.encode()), "bytes of CEPSL")
    tokens = _TOKEN.findall(statement)
    # Each item of a list is two tokens, and may become a subject, an operator and a value.
    terms = len(tokens) + tokens.count(",") + sum(len(token.encode()) // BYTES_PER_TERM for token in tokens)
    ensure_at_most(MAX_TERMS, terms, "terms")
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        ensure_at_most(MAX_PARENTHESES, depth, "levels of nesting")

    regexes = [token for before, token in pairwise(tokens) if before == "MATCHES"]
    ensure_at_most(MAX_REGEXES, len(regexes), "regular expressions")
    ensure_at_most(MAX_REGEX_BYTES, len("".join(regexes).encode()), "bytes of regular expressions")
    classes = sum(len(_REGEX_CLASS.findall(regex)) for regex in regexes if _IGNORES_CASE.search(regex))
    ensure_at_most(MAX_CASELESS_REGEX_CLASSES, classes, "character classes that ignore case")
