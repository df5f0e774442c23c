"""JSON values to models and back, by cattrs: tolerant and revision-free on receipt, strict for sending."""

from .auditing import departures
from .rules import fields_of
from .shapes import ShapeError
from .structuring import structure, structurer
from .unstructuring import unstructure

__all__ = ["ShapeError", "departures", "fields_of", "structure", "structurer", "unstructure"]
