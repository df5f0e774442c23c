"""The fields of a server's form as data, for any user interface to show."""

from .fields import Choice, FormField, form_fields

__all__ = ["Choice", "FormField", "form_fields"]
