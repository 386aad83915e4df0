"""Writes the names, literals and conditions of CEPSL. All text from a rule goes through `quote` or `literal`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

MAX_NAME_BYTES = 255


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
    """True if `subject operator value` is true for any of the values."""

    subject: str
    operator: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        if len(self.values) == 1:
            return f"{self.subject} {self.operator} {self.values[0]}"
        operator = "IN" if self.operator == "=" else f"{self.operator} ANY"
        return f"{self.subject} {operator} ({', '.join(self.values)})"


@dataclass(frozen=True)
class Junction:
    operator: str
    parts: tuple["Condition", ...]

    def __str__(self) -> str:
        parts = (f"({part})" if isinstance(part, Junction) else str(part) for part in self.parts)
        return f" {self.operator} ".join(parts)


# A plain string is CEPSL that binds more tightly than AND.
Condition = Comparison | Junction | str


def all_of(parts: Iterable[Condition]) -> Condition:
    return _join("AND", _flatten("AND", parts))


def any_of(parts: Iterable[Condition]) -> Condition:
    """Joins the parts with OR, and merges those that compare one subject in one way."""
    values: dict[tuple[str, str], dict[str, None]] = {}
    others = []
    for part in _flatten("OR", parts):
        if isinstance(part, Comparison):
            values.setdefault((part.subject, part.operator), {}).update(dict.fromkeys(part.values))
        else:
            others.append(part)
    merged = [Comparison(subject, operator, tuple(found)) for (subject, operator), found in values.items()]
    return _join("OR", [*merged, *others])


def negate(condition: Condition) -> Condition:
    """Sigma's `not`. A test of an absent field is null in CEPSL, and NOT would leave it null."""
    return f"({condition}) IS NOT TRUE"


def _flatten(operator: str, parts: Iterable[Condition]) -> list[Condition]:
    flat: list[Condition] = []
    for part in parts:
        flat.extend(part.parts if isinstance(part, Junction) and part.operator == operator else [part])
    return flat


def _join(operator: str, parts: list[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Junction(operator, tuple(parts))
