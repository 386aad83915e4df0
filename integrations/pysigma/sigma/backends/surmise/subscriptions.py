"""Writes the subscriptions that give a rule's alerts."""

import hashlib
from collections.abc import Iterable

from sigma.correlations import SigmaCorrelationRule
from sigma.rule import SigmaRule

from .cepsl import Names, literal, quote, slug
from .conditions import Detection
from .limits import MAX_COLUMNS, check_statement, ensure_at_most
from .options import Options
from .streams import Stream

Rule = SigmaRule | SigmaCorrelationRule
# An item of a SELECT: its name and its expression.
Item = tuple[str, str]

MAX_TITLE_CHARACTERS = 80
ID_CHARACTERS = 8


def name_of(rule: Rule) -> str:
    """A name that does not depend on the other rules, nor on what the rule detects."""
    source = rule.logsource if isinstance(rule, SigmaRule) else None
    identity = [rule.name, rule.title, source and (source.product, source.category, source.service)]
    digits = rule.id.hex if rule.id else hashlib.sha256(repr(identity).encode()).hexdigest()
    words = slug(rule.name or rule.title)[:MAX_TITLE_CHARACTERS].rstrip("_")
    start = words if words[:1].isalpha() else slug(f"rule {words}")
    return f"{start}_{digits[:ID_CHARACTERS]}"


def subscription(name: str, items: Iterable[Item], clauses: Iterable[str]) -> str:
    names = Names()
    named = [(quote(names.claim(wanted)), expression) for wanted, expression in items]
    ensure_at_most(MAX_COLUMNS, len(named), "fields in a row")
    select = ", ".join(name if name == expression else f"{expression} AS {name}" for name, expression in named)
    statement = "\n".join([f"CREATE OR REPLACE SUBSCRIPTION {name} AS", f"SELECT {select}", *filter(None, clauses)])
    check_statement(statement)
    return statement + ";"


def alert(name: str, rule: Rule, items: Iterable[Item], clauses: Iterable[str], options: Options) -> str:
    """A subscription whose rows say which rule fired, and go to the destination of the options."""
    labels = {"rule_title": rule.title, "rule_id": rule.id, "rule_level": rule.level}
    heading = [(label, "NULL::TEXT" if value is None else literal(str(value))) for label, value in labels.items()]
    destinations = {"WEBHOOK": options.webhook, "TOPIC": options.topic}
    into = [f"INTO {kind} {literal(str(target))}" for kind, target in destinations.items() if target is not None]
    return subscription(name, [*heading, *items], [*clauses, *into])


def detection_alert(name: str, rule: SigmaRule, stream: Stream, options: Options) -> str:
    detection = Detection(rule, stream)
    # Without any field, an alert would say nothing of its event.
    fields = dict.fromkeys([*(map(str, rule.fields) if rule.fields else detection.fields), *options.extra_fields])
    items = [("raw", stream.raw()) if field is None else (field, stream.text(field)) for field in fields]
    return alert(name, rule, items, [f"FROM {stream.name}", f"WHERE {detection.condition}"], options)
