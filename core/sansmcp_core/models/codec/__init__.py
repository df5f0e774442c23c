"""JSON values to models and back: tolerant and revision-free on receipt, strict for sending."""

from .auditing import departures
from .reading import structure, structurer
from .shapes import ShapeError
from .writing import unstructure

__all__ = ["ShapeError", "departures", "structure", "structurer", "unstructure"]
