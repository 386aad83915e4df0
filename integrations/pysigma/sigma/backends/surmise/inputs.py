"""The inputs of a correlation: the events of a detection, or the rows of another correlation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from sigma.rule import SigmaRule

from .cepsl import Condition, Unsupported
from .conditions import Detection
from .streams import Stream


@dataclass
class Input(ABC):
    """One of the rules that a correlation names. `prefix` qualifies a column, as in `Stream.text`."""

    # The name of the stream, as CEPSL.
    source: str
    # The field that each of the correlation's aliases stands for in this rule.
    aliases: dict[str, str]

    @abstractmethod
    def condition(self, prefix: str = "") -> Condition: ...

    @abstractmethod
    def find_column(self, field: str) -> str | None: ...

    def column(self, field: str) -> str:
        column = self.find_column(field)
        if column is None:
            raise Unsupported(f"it needs the field {field!r} of a correlation that does not group by that field")
        return column


@dataclass
class Events(Input):
    rule: SigmaRule
    stream: Stream

    def condition(self, prefix: str = "") -> Condition:
        return Detection(self.rule, self.stream, prefix).condition

    def find_column(self, field: str) -> str:
        return self.stream.text(self.aliases.get(field, field))


@dataclass
class Rows(Input):
    # The column of each field that the rows have.
    columns: dict[str, str]

    def condition(self, prefix: str = "") -> Condition:
        return "TRUE"

    def find_column(self, field: str) -> str | None:
        return self.columns.get(self.aliases.get(field, field))
