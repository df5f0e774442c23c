"""The front for one client on a binding, such as stdio. It turns bytes into messages and back, and no more."""

from typing import Any

from attrs import define, field

from sansmcp_core.bindings.guard import guarded
from sansmcp_core.machine.binding import Binding, Envelope
from sansmcp_core.machine.events import Closed, Warned
from sansmcp_core.machine.machine import Machine
from sansmcp_core.protocol.config import Config
from sansmcp_core.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, MCPError, UsageError
from sansmcp_core.protocol.jsonrpc import Json
from sansmcp_core.server.answering import OneClientOwner


@define
class Arrived:
    """A JSON value from the client."""

    message: Any = field(repr=False)


class OneClientFront(Machine[Arrived | Warned | Closed], OneClientOwner):
    """Carries one client's messages over a binding, and closes when the binding's channel ends."""

    def __init__(self, binding: Binding, config: Config | None = None) -> None:
        super().__init__(config or Config())
        self._binding = guarded(binding)

    def connect(self, now: float) -> None:
        """Open the binding."""
        self._settle(now)
        self._binding.open(self._port, self)

    def send(self, message: Json, now: float) -> None:
        self._settle(now)
        if self._closing:
            return
        try:
            self._binding.send(Envelope(message))
        except UsageError as flaw:  # such as NaN, which a server may send and JSON cannot carry
            text = f"A message of the server's cannot be passed on: {flaw}"
            self._port.warn("output", text)
            if "method" not in message:
                self._binding.send(Envelope(_error(message["id"], INTERNAL_ERROR, f"{text} (may have run)")))
            elif "id" in message:
                self.deliver(_error(message["id"], INVALID_PARAMS, text))

    def deliver(self, message: Any, via: Envelope | None = None) -> None:
        self._port.emit(Arrived(message))

    def failed(self, id: Any, error: MCPError) -> None:
        self.deliver(_error(id, INVALID_PARAMS, "The client's answer could not be read"))

    def lost(self, error: MCPError) -> None:
        self._port.soon(lambda: self.close(self._port.now))

    def _shut_down(self) -> None:
        self._binding.close()


def _error(id: Any, code: int, text: str) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}
