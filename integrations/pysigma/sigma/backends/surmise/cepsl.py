"""Writes the names, literals and conditions of CEPSL. All text from a rule goes through `quote` or `literal`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

MAX_NAME_BYTES = 255
# Estimates, in the unit of `_size`, that keep a regular expression under Surmise's limit for a compiled one.
MAX_REGEX_SIZE = 32_000
MAX_ALTERNATION_SIZE = 8_000
NEGATED_CLASS_SIZE = 40


class Unsupported(Exception):
    """A rule has something that CEPSL cannot say. The message gives the cause."""


def quote(name: str) -> str:
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise Unsupported(f"the name {name[:40]!r} is empty, or longer than {MAX_NAME_BYTES} bytes")
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def slug(text: str) -> str:
    """The ASCII letters and digits of `text` in lower case, with an underscore for each gap."""
    return "_".join(re.findall("[a-z0-9]+", text.lower()))


class Names:
    """Hands out names that differ in more than letter case, which CEPSL ignores."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def unused(self, wanted: str) -> str:
        name, number = wanted, 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        return name

    def claim(self, wanted: str) -> str:
        name = self.unused(wanted)
        self._taken.add(name.casefold())
        return name


@dataclass(frozen=True)
class Comparison:
    """True if `subject operator value` is true for any of the values, and so is `guard`."""

    subject: str
    operator: str
    values: tuple[str, ...]
    guard: str | None = None

    def __str__(self) -> str:
        if len(self.values) == 1:
            return _guarded(f"{self.subject} {self.operator} {self.values[0]}", self.guard)
        operator = "IN" if self.operator == "=" else f"{self.operator} ANY"
        return _guarded(f"{self.subject} {operator} ({', '.join(self.values)})", self.guard)


@dataclass(frozen=True)
class Search:
    """True if `subject` has the regular expression `before` and then any of the values, and `guard` is true."""

    subject: str
    values: tuple[str, ...]
    before: str = ""
    guard: str | None = None

    def __str__(self) -> str:
        if max(map(_size, self.values)) > MAX_REGEX_SIZE:
            raise Unsupported("a value or a field's path is too long for the regular expression that it needs")
        groups = [self.values[0]]
        for value in self.values[1:]:
            if _size(groups[-1]) + _size(value) > MAX_ALTERNATION_SIZE:
                groups.append(value)
            else:
                groups[-1] += f"|{value}"
        regexes = (f"{self.before}(?:{group})" if self.before else group for group in groups)
        tests = " OR ".join(f"{self.subject} MATCHES {literal(regex)}" for regex in regexes)
        return _guarded(f"({tests})" if len(groups) > 1 else tests, self.guard)


@dataclass(frozen=True)
class Junction:
    operator: str
    parts: tuple["Condition", ...]

    def __str__(self) -> str:
        parts = (f"({part})" if isinstance(part, Junction) else str(part) for part in self.parts)
        return f" {self.operator} ".join(parts)


# A plain string is CEPSL that binds more tightly than AND.
Condition = Comparison | Search | Junction | str


def all_of(parts: Iterable[Condition]) -> Condition:
    return _join("AND", _flatten("AND", parts))


def any_of(parts: Iterable[Condition]) -> Condition:
    """Joins the parts with OR, and merges those that compare one subject in one way."""
    values: dict[Comparison | Search, dict[str, None]] = {}
    others = []
    for part in _flatten("OR", parts):
        if isinstance(part, Comparison | Search):
            values.setdefault(replace(part, values=()), {}).update(dict.fromkeys(part.values))
        else:
            others.append(part)
    merged = [replace(test, values=tuple(found)) for test, found in values.items()]
    return _join("OR", [*merged, *others])


def negate(condition: Condition) -> Condition:
    """Sigma's `not`. A test of an absent field is null in CEPSL, and NOT would leave it null."""
    return f"({condition}) IS NOT TRUE"


def _size(regex: str) -> int:
    return len(regex.encode()) + NEGATED_CLASS_SIZE * regex.count("[^")


def _guarded(test: str, guard: str | None) -> str:
    return test if guard is None else f"({test} AND {guard})"


def _flatten(operator: str, parts: Iterable[Condition]) -> list[Condition]:
    flat: list[Condition] = []
    for part in parts:
        flat.extend(part.parts if isinstance(part, Junction) and part.operator == operator else [part])
    return flat


def _join(operator: str, parts: list[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Junction(operator, tuple(parts))
