"""A user's function, as a tool, a prompt or a resource."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_args, get_type_hints

from sansmcp_core import UsageError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.server import Returned

from . import hints
from .context import Context


class Handler:
    """A user's function, with what its signature says of the arguments that it takes and the value that it gives."""

    def __init__(self, function: Callable[..., Any], *, has_schema: bool = False) -> None:
        self._function = inner = function
        while isinstance(inner, partial):
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.description = inspect.getdoc(inner)
        routine = inner if inspect.isroutine(inner) else type(inner).__call__
        self.is_async = inspect.iscoroutinefunction(routine)
        self._hints = get_type_hints(routine, include_extras=True)
        bare = get_type_hints(routine)
        parameters = dict(inspect.signature(function).parameters)
        self._takes_any = False  # it has `**arguments`
        for name, each in list(parameters.items()):
            if each.kind is each.VAR_KEYWORD and has_schema:
                self._takes_any = True
                del parameters[name]
            elif each.kind is each.VAR_KEYWORD:
                raise UsageError(
                    f"{self.name} must take each argument by a name of its own, which {name} is not, "
                    "unless it is a tool that is given an input_schema"
                )
            elif each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise UsageError(f"{self.name} must take each argument by a name of its own, which {name} is not")
        self._contexts = [name for name in parameters if Context in (hint := self._hint(name), *get_args(hint))]
        self._parameters = {name: each for name, each in parameters.items() if name not in self._contexts}
        self.names = list(self._parameters)
        self.required = [name for name, each in self._parameters.items() if each.default is each.empty]
        self._loaded = {name: bare[name] for name in self.names if hints.needs_loading(bare.get(name, Any))}
        self._boxed = not hints.is_record(self._hint("return"))

    def _hint(self, name: str) -> Any:
        return self._hints.get(name, Any)

    def input_schema(self, *, defaults: bool = True) -> Json:
        definitions: Json = {}
        properties = {name: hints.schema_of(self._hint(name), definitions) for name in self.names}
        for name, each in self._parameters.items():
            if defaults and name not in self.required:
                properties[name]["default"] = hints.dump(each.default)
        schema = {"type": "object", "properties": properties, "required": self.required}
        return schema | ({"$defs": definitions} if definitions else {})

    def output_schema(self) -> Json | None:
        hint = self._hint("return")
        if hint in (Any, type(None)) or hints.mentions_model(hint):
            return None
        definitions: Json = {}
        schema = hints.schema_of(hint, definitions)
        if self._boxed:
            schema = {"type": "object", "properties": {"result": schema}, "required": ["result"]}
        return schema | ({"$defs": definitions} if definitions else {})

    def call(self, arguments: Json, context: Context) -> Returned:
        return self._returned(self._function(**self._keywords(arguments, context)))

    async def call_async(self, arguments: Json, context: Context) -> Returned:
        return self._returned(await self._function(**self._keywords(arguments, context)))

    def _keywords(self, arguments: Json, context: Context) -> Json:
        keywords = {name: value for name, value in arguments.items() if self._takes_any or name in self._parameters}
        for name in self._loaded.keys() & keywords.keys():
            try:
                keywords[name] = hints.load(keywords[name], self._loaded[name])
            except Exception as error:
                raise UsageError(f"invalid argument {name}: {error}") from error
        return keywords | dict.fromkeys(self._contexts, context)

    def _returned(self, value: Any) -> Returned:
        value = hints.dump(value)
        return Returned(value, self._boxed if "return" in self._hints else not isinstance(value, dict))
