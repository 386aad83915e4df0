"""The pySigma backend of Surmise: `sigma convert -t surmise`."""

from .backend import SurmiseBackend

__all__ = ["SurmiseBackend"]
