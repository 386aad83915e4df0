"""Turns a Sigma correlation into a pattern or a window.

The conditions of its rules are written into its own statement, so that their events give no rows. Only two things need
a statement of their own: a correlation that another reads, and the union of several streams for a window.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sigma.correlations import (
    CorrelationConditionAND,
    CorrelationConditionOR,
    SigmaCorrelationCondition,
    SigmaCorrelationRule,
    SigmaCorrelationType,
    SigmaRuleReference,
)
from sigma.rule import SigmaRule

from .cepsl import Condition, Unsupported, all_of, any_of, quote
from .conditions import OPERATORS
from .inputs import Events, Input, Rows
from .limits import MAX_ALL_OF_MEMBERS, MAX_DURATION_SECONDS, MAX_STEPS, ensure_at_most
from .options import Options
from .streams import Stream, Streams
from .subscriptions import Item, Rule, alert, subscription

Kind = SigmaCorrelationType
COUNTING = (Kind.EVENT_COUNT, Kind.VALUE_COUNT)
TEMPORAL = (Kind.TEMPORAL, Kind.TEMPORAL_ORDERED)
# Surmise allows a chain of 32 statements, and a correlation adds up to two.
MAX_CHAIN = 16


@dataclass
class Query:
    """What a correlation selects, and from where."""

    # The value of each field of `group-by`.
    keys: list[Item]
    others: list[Item]
    clauses: list[str]
    # Whether the query gives a row at every event for which the condition holds, and so needs a THROTTLE.
    repeats: bool = True


@dataclass
class Feed:
    """The single stream that a window reads."""

    step: str
    # The column of each field that the window reads.
    columns: dict[str, str]
    # For each rule, whether the event is one of its hits.
    hits: list[Condition]


class Correlation:
    """Converts one correlation. `statements` and `streams` collect what its own statement reads."""

    def __init__(self, name: str, rule: SigmaCorrelationRule, streams: Streams, chain: int = 1) -> None:
        if rule.type not in COUNTING + TEMPORAL:
            raise Unsupported(f"the correlation type {rule.type} is not supported")
        ensure_at_most(MAX_CHAIN, chain, "correlations in a chain")
        ensure_at_most(MAX_DURATION_SECONDS // 2, rule.timespan.seconds, "seconds of timespan")
        ensure_at_most(MAX_STEPS, len(rule.referenced_rules), "rules")
        if not rule.referenced_rules:
            raise Unsupported("it names no rule")
        self.statements: list[str] = []
        self.streams: list[Stream] = []
        self._name = name
        self._rule = rule
        self._group_by = list(dict.fromkeys(rule.group_by or []))
        self._timespan = f"{rule.timespan.seconds}s" if rule.timespan.unit in "wMy" else rule.timespan.spec
        self._inputs = [self._input(n, each.rule, streams, chain) for n, each in enumerate(rule.referenced_rules, 1)]

    def alert(self, options: Options) -> str:
        fields = dict.fromkeys([*map(str, self._rule.fields), *options.extra_fields])
        query = self._query([field for field in fields if field not in self._group_by])
        return alert(self._name, self._rule, query.keys + query.others, self._clauses(query, True), options)

    def _as_input(self, aliases: dict[str, str], is_counted: bool) -> Rows:
        """Adds the statement by which another correlation reads this one.

        A count takes each alert once. A temporal correlation takes every moment at which the condition holds, or it
        would miss an event that follows the end of a long burst.
        """
        query = self._query([])
        keys = [(f"key_{number}", value) for number, (_, value) in enumerate(query.keys, 1)]
        self.statements.append(subscription(self._name, keys or [("held", "TRUE")], self._clauses(query, is_counted)))
        return Rows(self._name, aliases, {f: quote(name) for f, (name, _) in zip(self._group_by, keys, strict=True)})

    def _clauses(self, query: Query, is_throttled: bool) -> list[str]:
        return [*query.clauses, f"THROTTLE {self._timespan}" if is_throttled and query.repeats else ""]

    def _input(self, number: int, rule: Rule, streams: Streams, chain: int) -> Input:
        aliases = {
            alias.alias: str(field)
            for alias in self._rule.aliases
            for reference, field in alias.mapping.items()
            if self._resolve(reference) is rule
        }
        if isinstance(rule, SigmaRule):
            stream = streams.of(rule.logsource)
            stream.needs_time = True
            self.streams.append(stream)
            return Events(stream.name, aliases, rule, stream)
        inner = Correlation(f"{self._name}_input_{number}", rule, streams, chain + 1)
        rows = inner._as_input(aliases, is_counted=self._rule.type in COUNTING)
        self.statements += inner.statements
        self.streams += inner.streams
        return rows

    def _resolve(self, reference: SigmaRuleReference) -> Rule:
        """Finds a rule among the correlation's own, by its name or its id."""
        for each in self._rule.referenced_rules:
            if reference.reference in (each.reference, each.rule.name, str(each.rule.id)):
                return each.rule
        raise Unsupported(f"an alias names {reference.reference}, which is not among its rules")

    def _query(self, fields: list[str]) -> Query:
        """`fields` are shown besides the keys, with their values in the last event."""
        fields = [field for field in fields if all(each.find_column(field) for each in self._inputs)]
        if self._rule.type is Kind.TEMPORAL_ORDERED:
            if not self._needs_every_rule():
                raise Unsupported("a temporal_ordered correlation can only ask for all of its rules")
            return self._pattern(fields, "\n  THEN ".join(self._steps()))
        # ALL OF gives an event to one member only, so it would miss an event that is a hit of two rules.
        are_apart = 1 < len(self._groups(self._group_by)) == len(self._inputs) <= MAX_ALL_OF_MEMBERS
        if self._rule.type is Kind.TEMPORAL and self._needs_every_rule() and are_apart:
            return self._pattern(fields, _group("ALL OF", self._steps()))
        return self._window(fields)

    def _needs_every_rule(self) -> bool:
        condition, rules = self._rule.condition, len(self._inputs)
        if not isinstance(condition, SigmaCorrelationCondition):
            return False
        return (condition.op.name, condition.count) in [("GTE", rules), ("EQ", rules), ("GT", rules - 1)]

    def _steps(self) -> list[str]:
        return [_step(each.source, f"r{n}", each.condition()) for n, each in enumerate(self._inputs, 1)]

    def _pattern(self, fields: list[str], steps: str) -> Query:
        def items(fields: list[str]) -> list[Item]:
            return [(field, f"r{len(self._inputs)}.{self._inputs[-1].column(field)}") for field in fields]

        clauses = [f"FROM {steps}", self._partition_of_steps(self._inputs), f"WITHIN {self._timespan}"]
        return Query(items(self._group_by), items(fields), clauses)

    def _partition_of_steps(self, steps: Sequence[Input]) -> str:
        def key(field: str) -> str:
            columns = [each.column(field) for each in steps]
            if len(set(columns)) == 1:
                return columns[0]
            return " = ".join(f"r{number}.{column}" for number, column in enumerate(columns, 1))

        return _partition([key(field) for field in self._group_by])

    def _window(self, fields: list[str]) -> Query:
        condition = self._rule.condition
        counted = _counted_fields(self._rule)
        feed = self._feed(list(dict.fromkeys([*self._group_by, *counted, *fields])))
        keys = [(field, feed.columns[field]) for field in self._group_by]
        others = [(field, f"LAST({feed.columns[field]})") for field in fields]
        clauses = [f"FROM {feed.step}", _partition([column for _, column in keys])]
        sliding = f"WINDOW SLIDING({self._timespan})"
        seen = [f"COUNT(*) FILTER (WHERE {hit}) > 0" for hit in feed.hits]
        if not isinstance(condition, SigmaCorrelationCondition):
            return Query(keys, others, [*clauses, sliding, f"HAVING {self._expression(condition.parsed, seen)}"])

        if self._rule.type is Kind.EVENT_COUNT:
            count = "COUNT(*)"
        elif self._rule.type is Kind.VALUE_COUNT:
            count = f"COUNT(DISTINCT {_as_one_value([feed.columns[field] for field in counted])})"
        else:
            count = _sum([f"CAST({each} AS INT)" for each in seen])
        others.append(("count", count))
        having = f"HAVING {count} {OPERATORS[condition.op.name]} {condition.count}"
        if condition.op.name in ("GT", "GTE") or (self._rule.type is Kind.TEMPORAL and self._needs_every_rule()):
            return Query(keys, others, [*clauses, sliding, having])
        # A later event could make any other condition false, so it is judged when a period has ended.
        needs_empty = (condition.op.name, condition.count) in [("LT", 1), ("LTE", 0), ("EQ", 0)]
        empty = f"EMIT EMPTY FOR {2 * self._rule.timespan.seconds}s" if needs_empty else ""
        return Query(keys, others, [*clauses, f"WINDOW TUMBLE({self._timespan})", having, empty], repeats=False)

    def _expression(self, node: object, seen: list[str]) -> Condition:
        """A condition such as `a and (b or c)`. `seen` says for each rule whether the window has a hit of it."""
        if isinstance(node, SigmaRuleReference):
            return seen[self._rule.referenced_rules.index(node)]
        if isinstance(node, CorrelationConditionAND | CorrelationConditionOR):
            join = all_of if isinstance(node, CorrelationConditionAND) else any_of
            return join(self._expression(argument, seen) for argument in node.args)
        raise Unsupported("`not` in the condition of a correlation is not supported")

    def _groups(self, fields: list[str]) -> list[list[Input]]:
        """The inputs, grouped by their stream and their columns for `fields`. One step can read a whole group."""
        groups: dict[tuple[str, ...], list[Input]] = {}
        for each in self._inputs:
            groups.setdefault((each.source, *map(each.column, fields)), []).append(each)
        return list(groups.values())

    def _feed(self, fields: list[str]) -> Feed:
        groups = self._groups(fields)
        firsts = [group[0] for group in groups]
        wanted = [any_of(each.condition() for each in group) for group in groups]
        if len(groups) == 1:
            columns = {field: firsts[0].column(field) for field in fields}
            return Feed(_step(firsts[0].source, "", wanted[0]), columns, [each.condition() for each in self._inputs])

        aliases = {id(each): f"r{number}" for number, group in enumerate(groups, 1) for each in group}
        values = [f"COALESCE({', '.join(f'{aliases[id(e)]}.{e.column(field)}' for e in firsts)})" for field in fields]
        items = [(f"field_{number}", value) for number, value in enumerate(values, 1)]
        columns = {field: quote(name) for field, (name, _) in zip(fields, items, strict=True)}
        hits: list[Item] = []
        if self._rule.type is Kind.TEMPORAL:
            for number, each in enumerate(self._inputs, 1):
                alias = aliases[id(each)]
                hits.append((f"hit_{number}", str(all_of([f"COUNT({alias}) > 0", each.condition(f"{alias}.")]))))
        steps = [_step(e.source, aliases[id(e)], condition) for e, condition in zip(firsts, wanted, strict=True)]
        name = f"{self._name}_events"
        clauses = [f"FROM {_group('ONE OF', steps)}", self._partition_of_steps(firsts)]
        self.statements.append(subscription(name, items + hits or [("held", "TRUE")], clauses))
        return Feed(name, columns, [quote(name) for name, _ in hits])


def _counted_fields(rule: SigmaCorrelationRule) -> list[str]:
    if rule.type is not Kind.VALUE_COUNT or not isinstance(rule.condition, SigmaCorrelationCondition):
        return []
    fields = rule.condition.fieldref
    if not fields:
        raise Unsupported("its condition names no field")
    return list(map(str, fields)) if isinstance(fields, list) else [str(fields)]


def _as_one_value(columns: list[str]) -> str:
    """Text that is equal for two events only if all the columns are. The lengths keep `ab, c` apart from `a, bc`."""
    return " || ".join([*(f"LENGTH({column}) || ':' || {column}" for column in columns[:-1]), columns[-1]])


def _sum(terms: list[str]) -> str:
    """Adds the terms in halves, since each `+` of a chain counts as a level of nesting."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if half else terms[0]


def _step(source: str, alias: str, condition: Condition) -> str:
    return " ".join(filter(None, [source, alias, "" if condition == "TRUE" else f"WHERE {condition}"]))


def _group(kind: str, steps: list[str]) -> str:
    return f"{kind} (\n  " + ",\n  ".join(steps) + "\n)"


def _partition(keys: list[str]) -> str:
    return f"PARTITION BY {', '.join(dict.fromkeys(keys))}" if keys else ""
