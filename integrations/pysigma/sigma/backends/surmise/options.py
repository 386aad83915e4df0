"""The backend's options, which `sigma convert` takes as `-O name=value`."""

import re
from dataclasses import dataclass, fields
from typing import Any

from sigma.exceptions import SigmaConfigurationError

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Options:
    """Each value is as the command line gave it: text, a number, or a list if the option was repeated."""

    stream: Any = None
    create_stream: Any = True
    time: Any = None
    time_format: Any = None
    lateness: Any = "10s"
    fields: Any = ()
    webhook: Any = None
    topic: Any = None

    def check(self) -> None:
        for option in fields(self):
            if option.name != "fields" and isinstance(getattr(self, option.name), list):
                raise SigmaConfigurationError(f"the option {option.name} is given more than once")
            if getattr(self, option.name) == "":
                raise SigmaConfigurationError(f"the option {option.name} is empty")
        if str(self.create_stream).lower() not in _TRUTHS:
            raise SigmaConfigurationError("the option create_stream must be true or false")
        if not re.fullmatch("[0-9]+(ms|s|m|h|d)", str(self.lateness)):
            raise SigmaConfigurationError("the option lateness must be a duration, such as 30s or 5m")
        if self.time_format is not None and self.time is None:
            raise SigmaConfigurationError("the option time_format needs the option time")
        if self.webhook is not None and self.topic is not None:
            raise SigmaConfigurationError("alerts go to a webhook or to a topic, so give only one of these options")

    @property
    def declares_streams(self) -> bool:
        return _TRUTHS[str(self.create_stream).lower()]

    @property
    def extra_fields(self) -> list[str]:
        lists = self.fields if isinstance(self.fields, list | tuple) else [self.fields]
        return [field.strip() for each in lists for field in str(each).split(",")]
