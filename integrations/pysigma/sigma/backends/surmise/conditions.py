"""Turns the detection of a Sigma rule into a condition on one event."""

import re
from collections.abc import Iterator

from sigma.conditions import (
    ConditionAND,
    ConditionFieldEqualsValueExpression,
    ConditionItem,
    ConditionNOT,
    ConditionOR,
    ConditionSelector,
    ConditionValueExpression,
)
from sigma.modifiers import (
    SigmaBase64Modifier,
    SigmaBase64OffsetModifier,
    SigmaCaseSensitiveModifier,
    SigmaUTF16Modifier,
)
from sigma.rule import SigmaDetection, SigmaDetectionItem, SigmaRule
from sigma.types import (
    SigmaBool,
    SigmaCasedString,
    SigmaCIDRExpression,
    SigmaCompareExpression,
    SigmaExists,
    SigmaExpansion,
    SigmaFieldReference,
    SigmaNull,
    SigmaNumber,
    SigmaRegularExpression,
    SigmaString,
    SigmaTimestampPart,
    SigmaType,
    TimestampPart,
)

from . import arrays, patterns, records, regexes
from .cepsl import Comparison, Condition, Unsupported, all_of, any_of, literal, negate
from .streams import Stream, may_have_arrays

OPERATORS = {"LT": "<", "LTE": "<=", "GT": ">", "GTE": ">=", "EQ": "=", "NEQ": "<>"}
# From here up, a FLOAT no longer tells whole numbers apart.
MIN_INEXACT_NUMBER = 1 << 53
# A JSON number whose text in a column may differ from what the record has.
REWRITTEN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*0|(\.[0-9]+)?[eE][+-]?[0-9]{1,2})")


class Detection:
    """A rule's condition over a stream. `prefix` qualifies each column, as in `Stream.text`."""

    def __init__(self, rule: SigmaRule, stream: Stream, prefix: str = "") -> None:
        self._stream = stream
        self._prefix = prefix
        self._has_arrays = may_have_arrays(rule.logsource)
        # The fields that the condition tests, in order. `None` stands for the whole record.
        self.fields: dict[str | None, None] = {}
        for item in _items(list(rule.detection.detections.values())):
            _mend_modifiers(item)
        for condition in rule.detection.parsed_condition:
            _check_selectors(condition.parse(postprocess=False), rule)
        parts = [self._node(condition.parsed) for condition in rule.detection.parsed_condition]
        if not any(parts):
            raise Unsupported("its condition tests nothing")
        self.condition = any_of(filter(None, parts))

    def _node(self, node: object) -> Condition | None:
        """Returns `None` for a part that a pipeline has dropped."""
        match node:
            case ConditionAND() | ConditionOR():
                parts = list(filter(None, map(self._node, node.args)))
                join = all_of if isinstance(node, ConditionAND) else any_of
                return join(parts) if parts else None
            case ConditionNOT():
                inner = self._node(node.args[0])
                return inner and negate(inner)
            case ConditionFieldEqualsValueExpression():
                self.fields[node.field] = None
                return self._field_test(node.field, node.value)
            case ConditionValueExpression():
                self.fields[None] = None
                return self._keyword_test(node.value)
            case None:
                return None
        raise Unsupported(f"its condition has a {type(node).__name__}")

    def _field_test(self, field: str, value: SigmaType) -> Condition:
        text = self._stream.text(field, self._prefix)
        match value:
            case SigmaExpansion():
                return any_of(self._field_test(field, each) for each in value.values)
            case SigmaString():
                return any_of([self._string_test(field, value), *self._number_as_written(field, value)])
            case SigmaTimestampPart():
                return self._number_test(field, "=", value)
            case SigmaNumber():
                return self._number_equality(field, value)
            case SigmaCompareExpression():
                return self._number_test(field, OPERATORS[value.op.name], value.number)
            case SigmaBool():
                spellings = ("true", "1") if value.boolean else ("false", "0")
                return any_of(self._field_test(field, SigmaString(spelling)) for spelling in spellings)
            case SigmaRegularExpression():
                return f"{text} MATCHES {literal(regexes.translate(value))}"
            case SigmaCIDRExpression():
                is_zoned = value.network.version == 6
                address = self._stream.address(field, self._prefix) if is_zoned else f"CAST({text} AS INET)"
                return Comparison(address, "<<=", (literal(str(value.network)),))
            case SigmaFieldReference():
                self.fields[value.field] = None
                return _reference_test(text, self._stream.text(value.field, self._prefix), value)
            case SigmaNull():
                return f"{text} IS NULL"
            case SigmaExists():
                # A column is null both for an absent field and for JSON's null.
                exists = any_of([f"{text} IS NOT NULL", records.has_field(self._stream.raw(self._prefix), field)])
                return exists if value.exists else negate(exists)
        raise Unsupported(f"the field {field!r} has a {type(value).__name__} as its value")

    def _string_test(self, field: str, value: SigmaString) -> Condition:
        if self._has_arrays:
            return arrays.field_test(self._stream, field, self._prefix, value)
        return patterns.like(self._stream.text(field, self._prefix), value)

    def _number_as_written(self, field: str, value: SigmaString) -> list[Condition]:
        """A column has the JSON number `1.10` as `1.1`, so only the record's text shows that it is `'1.10'`."""
        if not self._stream.is_declared or not REWRITTEN_NUMBER.fullmatch(str(value)):
            return []
        return [records.has_number(self._stream.raw(self._prefix), field, str(value))]

    def _number_equality(self, field: str, value: SigmaNumber) -> Condition:
        digits = SigmaString(str(value.number))
        if abs(value.number) >= MIN_INEXACT_NUMBER:
            if isinstance(value.number, float):
                raise Unsupported(f"pySigma has rounded a number to {value.number}; put that number in quotes")
            return any_of(self._field_test(field, each) for each in [digits, SigmaString(hex(value.number))])
        equals = self._number_test(field, "=", value)
        if not self._has_arrays:
            return equals
        return any_of([equals, arrays.item_test(self._stream, field, self._prefix, digits)])

    def _number_test(self, field: str, operator: str, value: SigmaNumber) -> Condition:
        if isinstance(value, SigmaTimestampPart):
            subject = _time_part(self._stream.typed(field, "TIMESTAMP", self._prefix), value.timestamp_part)
        else:
            subject = self._stream.typed(field, "FLOAT", self._prefix)
        return Comparison(subject, operator, (str(value.number),))

    def _keyword_test(self, value: SigmaType) -> Condition:
        raw = self._stream.raw(self._prefix)
        match value:
            case SigmaExpansion():
                return any_of(map(self._keyword_test, value.values))
            case SigmaString():
                return records.keyword_test(raw, value)
            case SigmaNumber():
                return self._keyword_test(SigmaString(str(value.number)))
            case SigmaRegularExpression():
                return records.keyword_regex_test(raw, value)
        raise Unsupported(f"a keyword is a {type(value).__name__}")


def _reference_test(text: str, other: str, reference: SigmaFieldReference) -> Condition:
    text, other = f"LOWER({text})", f"LOWER({other})"
    # pySigma marks `contains` by setting both flags.
    if reference.starts_with and reference.ends_with:
        return f"STRPOS({text}, {other}) > 0"
    if reference.starts_with:
        return f"STARTS_WITH({text}, {other})"
    if reference.ends_with:
        return f"ENDS_WITH({text}, {other})"
    return f"{text} = {other}"


def _time_part(time: str, part: TimestampPart) -> str:
    if part is TimestampPart.WEEK:
        # An ISO week is numbered after the day of the year on which its Thursday falls.
        return f"CEIL(EXTRACT(doy FROM DATE_TRUNC('week', {time}) + 3d) / 7)"
    return f"EXTRACT({part.name.lower()} FROM {time})"


def _items(detections: list[SigmaDetectionItem | SigmaDetection]) -> Iterator[SigmaDetectionItem]:
    for each in detections:
        yield from _items(each.detection_items) if isinstance(each, SigmaDetection) else [each]


def _mend_modifiers(item: SigmaDetectionItem) -> None:
    """Handles the chains of modifiers for which pySigma gives wrong values."""
    modifiers = set(item.modifiers)
    if SigmaUTF16Modifier in modifiers and modifiers & {SigmaBase64Modifier, SigmaBase64OffsetModifier}:
        raise Unsupported("pySigma encodes the byte order mark of utf16 wrongly in Base64; use utf16le or wide")
    # A modifier that follows `cased` may build a new string, which forgets it.
    if SigmaCaseSensitiveModifier in modifiers:
        item.value = list(map(_cased, item.value))


def _cased(value: SigmaType) -> SigmaType:
    if isinstance(value, SigmaExpansion):
        return SigmaExpansion(list(map(_cased, value.values)))
    return SigmaCasedString.from_sigma_string(value) if isinstance(value, SigmaString) else value


def _check_selectors(node: object, rule: SigmaRule) -> None:
    """Refuses a `1 of` or `all of` that names no detection. pySigma would drop it, and so widen the rule."""
    if isinstance(node, ConditionSelector):
        if not node.resolve_referenced_detections(rule.detection):
            raise Unsupported(f"no detection has a name like {node.pattern}")
    elif isinstance(node, ConditionItem):
        for argument in node.args:
            _check_selectors(argument, rule)
