"""Converts a collection of Sigma rules into one CEPSL program."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from sigma.collection import SigmaCollection
from sigma.conversion.base import TextQueryBackend
from sigma.correlations import SigmaCorrelationRule
from sigma.exceptions import SigmaConfigurationError, SigmaError, SigmaFeatureNotSupportedByBackendError
from sigma.processing.pipeline import ProcessingPipeline
from sigma.rule import SigmaRule

from .cepsl import Names, Unsupported
from .correlations import Correlation
from .options import Options
from .streams import Stream, Streams
from .subscriptions import Rule, detection_alert, name_of

Callback = Callable[[Any, str | None, int, Any, Any], Any]


@dataclass
class Conversion:
    """A rule's subscriptions, and the streams that they read."""

    rule: Rule
    streams: list[Stream]
    statements: list[str]


class SurmiseBackend(TextQueryBackend):
    """The backend `surmise`.

    A stream's columns depend on all of its rules, so `convert` replaces pySigma's conversion of one rule at a time.
    """

    name: ClassVar[str] = "Surmise"
    formats: ClassVar[dict[str, str]] = {"default": "A CEPSL program, for `surmise run` and `surmise apply`"}
    correlation_methods: ClassVar[dict[str, str] | None] = {"default": "Patterns and windows"}

    def __init__(
        self, processing_pipeline: ProcessingPipeline | None = None, collect_errors: bool = False, **options: Any
    ) -> None:
        super().__init__(processing_pipeline, collect_errors, **options)
        self._options = Options(**options)

    def convert(
        self,
        rule_collection: SigmaCollection,
        output_format: str | None = None,
        correlation_method: str | None = None,
        callback: Callback | None = None,
    ) -> Any:
        self._options.check()
        self.init_processing_pipeline(output_format)
        rule_collection.resolve_rule_references()
        conversions = self._convert_all(rule_collection.rules)
        if callback is None:
            programs = [self._program(conversions)]
        else:
            # `--output-dir` writes what its callback gets, so each rule's text must be a whole program.
            programs = [callback(each.rule, output_format, 0, None, self._program([each])) for each in conversions]
        return self.last_processing_pipeline.finalize("\n\n".join(filter(None, programs)))

    def convert_rule(
        self, rule: SigmaRule, output_format: str | None = None, callback: Callback | None = None
    ) -> list[Any]:
        program = self.convert(SigmaCollection([rule]), output_format, callback=callback)
        return [program] if program else []

    def _convert_all(self, rules: list[Rule]) -> list[Conversion]:
        failed = set()
        for rule in rules:
            try:
                self.last_processing_pipeline.apply(rule)
            except SigmaError as error:
                self._report(rule, error)
                failed.add(id(rule))
        streams = Streams(self._options)
        names = Names()
        conversions = []
        for rule in _alerting(rules):
            try:
                if id(rule) not in failed:
                    conversions.append(self._convert_one(names.claim(name_of(rule)), rule, streams, failed))
            except (Unsupported, SigmaError, UnicodeError) as error:
                message = f"cannot convert {rule.title!r}: {error}"
                self._report(rule, SigmaFeatureNotSupportedByBackendError(message, source=rule.source))
        return conversions

    def _convert_one(self, name: str, rule: Rule, streams: Streams, failed: set[int]) -> Conversion:
        if isinstance(rule, SigmaRule):
            stream = streams.of(rule.logsource)
            return Conversion(rule, [stream], [detection_alert(name, rule, stream, self._options)])
        if _names_itself(rule):
            raise Unsupported("it names itself, directly or through a chain of correlations")
        correlation = Correlation(name, rule, streams)
        if any(id(each) in failed for each in rule.flatten_rules()):
            raise Unsupported("the pipeline has refused one of its rules")
        alert = correlation.alert(self._options)
        return Conversion(rule, correlation.streams, [*correlation.statements, alert])

    def _report(self, rule: Any, error: SigmaError) -> None:
        if not self.collect_errors:
            raise error
        self.errors.append((rule, error))

    def _program(self, conversions: list[Conversion]) -> str:
        streams = {stream.name: stream for each in conversions for stream in each.streams}
        try:
            declarations = [streams[name].declaration() for name in sorted(streams) if self._options.declares_streams]
        except Unsupported as error:
            raise SigmaConfigurationError(f"cannot declare a stream: {error}") from error
        postprocess = self.last_processing_pipeline.postprocess_query
        subscriptions = [postprocess(each.rule, "\n\n".join(each.statements)) for each in conversions]
        return "\n\n".join(declarations + subscriptions)


def _alerting(rules: list[Rule]) -> Iterable[Rule]:
    """The rules that give alerts: those that no correlation names, and those that one names with `generate`."""
    named: set[int] = set()
    generated: set[int] = set()
    for rule in rules:
        if isinstance(rule, SigmaCorrelationRule):
            (generated if rule.generate else named).update(id(each.rule) for each in rule.referenced_rules)
    silent = named - generated
    # Correlations that name one another would otherwise all be silent, and never be refused.
    return (rule for rule in rules if id(rule) not in silent or _names_itself(rule))


def _names_itself(rule: Rule) -> bool:
    reached: dict[int, Rule] = {}
    pending = [rule]
    while pending:
        current = pending.pop()
        references = current.referenced_rules if isinstance(current, SigmaCorrelationRule) else []
        pending += [each.rule for each in references if id(each.rule) not in reached]
        reached.update((id(each.rule), each.rule) for each in references)
    return id(rule) in reached
