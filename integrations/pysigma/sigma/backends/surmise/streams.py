"""Gives each log source a stream, with a column for each field that its rules read."""

import re

from sigma.rule import SigmaLogSource

from .cepsl import Names, Unsupported, literal, quote, slug
from .limits import MAX_COLUMNS, MAX_FIELD_DEPTH, ensure_at_most
from .options import Options

# The fields in which logs usually have their time. The first that holds a time counts.
TIME_FIELDS = ("@timestamp", "timestamp", "ts", "UtcTime", "EventTime", "TimeCreated", "TimeGenerated", "time", "_time")
# The record's text, the record's time and the event's time, besides the columns of TIME_FIELDS.
OTHER_COLUMNS = 3
# Sigma's taxonomy gives the logs of these products no arrays.
FLAT_PRODUCTS = ("windows", "linux", "macos")


class Stream:
    """A stream whose columns are added as rules ask for them. Every method returns CEPSL."""

    def __init__(self, name: str, options: Options) -> None:
        self.name = quote(name)
        self.needs_time = False
        self.is_declared = options.declares_streams
        self._options = options
        self._names = Names()
        self._raw = quote(self._names.claim("raw"))
        self._reads_raw = False
        self._columns: dict[tuple[str, str], str] = {}
        # The name of each computed column, by its type and formula.
        self._computed: dict[tuple[str, str], str] = {}

    def text(self, field: str, prefix: str = "") -> str:
        """The column with the field's text. `prefix` is a step's alias and a dot, or nothing."""
        return prefix + self._column(field, "TEXT", field)

    def typed(self, field: str, kind: str, prefix: str = "") -> str:
        """The field's value in the type `kind`, or null if it has another type."""
        text = self.text(field, prefix)
        if not self.is_declared:
            return f"CAST({text} AS {kind})"
        # An index serves a column, but not a cast.
        return prefix + self._column(field, kind, f"{field} as {kind}")

    def computed(self, name: str, kind: str, formula: str, prefix: str = "") -> str:
        """A column of a declared stream, which is computed from others."""
        if (kind, formula) not in self._computed:
            self._ensure_room()
            self._computed[kind, formula] = quote(self._names.claim(name))
        return prefix + self._computed[kind, formula]

    def address(self, field: str, prefix: str = "") -> str:
        """The field as an INET, without the zone that may follow an IPv6 address, as in `fe80::1%12`."""
        if not self.is_declared:
            return f"CAST(SPLIT_PART({self.text(field, prefix)}, '%', 1) AS INET)"
        formula = f"CAST(SPLIT_PART({self.text(field)}, '%', 1) AS INET)"
        return self.computed(f"{field} as INET", "INET", formula, prefix)

    def raw(self, prefix: str = "") -> str:
        """The column with the whole record's text."""
        self._reads_raw = True
        return prefix + self._raw

    def declaration(self) -> str:
        columns = [_declare(name, kind, field) for (field, kind), name in sorted(self._columns.items())]
        columns += [f"{name} {kind} AS {formula} FORMAT 'any'" for (kind, formula), name in self._computed.items()]
        if self._reads_raw:
            columns.append(f"{self._raw} TEXT FROM RECORD TEXT")
        time = quote(self._names.unused("event time"))
        body = ",\n  ".join([*columns, *self._time_columns(time)])
        settings = f"time = {time}, lateness = {self._options.lateness}"
        return f"CREATE OR REPLACE STREAM {self.name} (\n  {body}\n) WITH ({settings});"

    def _column(self, field: str, kind: str, name: str) -> str:
        if (field, kind) not in self._columns:
            self._ensure_room()
            _path(field)
            self._columns[field, kind] = quote(self._names.claim(name))
        return self._columns[field, kind]

    def _ensure_room(self) -> None:
        count = len(self._columns) + len(self._computed) + 1
        ensure_at_most(MAX_COLUMNS - len(TIME_FIELDS) - OTHER_COLUMNS, count, "columns")

    def _time_columns(self, time: str) -> list[str]:
        if self._options.time is not None:
            field = self._as_rules_spell(str(self._options.time))
            return [_declare(time, "TIMESTAMP", field, str(self._options.time_format or "any"))]
        names = {field: quote(self._names.unused(f"time in {field}")) for field in TIME_FIELDS}
        published = quote(self._names.unused("time of publishing"))
        # A file's records count from 1970, which will do for a detection. A correlation must report such an event.
        last_resort = f"CASE WHEN {published} > '1971-01-01' THEN {published} END" if self.needs_time else published
        return [
            *(_declare(name, "TIMESTAMP", self._as_rules_spell(field)) for field, name in names.items()),
            f"{published} TIMESTAMP FROM RECORD TIME FORMAT 'any'",
            f"{time} TIMESTAMP AS COALESCE({', '.join(names.values())}, {last_resort})",
        ]

    def _as_rules_spell(self, field: str) -> str:
        """The field in the letter case that the rules give it. Of two spellings, only one would get the value."""
        known = sorted(known for known, _ in self._columns if known.casefold() == field.casefold())
        return field if field in known or not known else known[0]


class Streams:
    """The streams of one program."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._by_name: dict[str, Stream] = {}
        self._sources: dict[str, tuple[str | None, ...]] = {}

    def of(self, source: SigmaLogSource) -> Stream:
        name = self._name(source) if self._options.stream is None else str(self._options.stream)
        return self._by_name.setdefault(name, Stream(name, self._options))

    def _name(self, source: SigmaLogSource) -> str:
        parts = tuple(part and part.lower() for part in (source.product, source.category, source.service))
        name = slug(" ".join(filter(None, parts)))
        if self._sources.setdefault(name, parts) != parts:
            raise Unsupported(f"another log source already has the stream {name}; convert the two separately")
        return name


def may_have_arrays(source: SigmaLogSource) -> bool:
    return (source.product or "").lower() not in FLAT_PRODUCTS


def _declare(name: str, kind: str, field: str, form: str = "any") -> str:
    path = _path(field)
    origin = "" if path == name else f" FROM {path}"
    return f"{name} {kind}{origin} FORMAT {literal(form)}"


def _path(field: str) -> str:
    """The path of a field. Surmise finds a dotted name both as nested objects and as one name."""
    steps = field.split(".")
    if "*" in steps or re.search(r"\[\w*\*?]", field):
        raise Unsupported(f"the field {field!r} has a wildcard or an array index")
    ensure_at_most(MAX_FIELD_DEPTH, len(steps), "names in a field's path")
    return ".".join(map(quote, steps)) if all(steps) else quote(field)
