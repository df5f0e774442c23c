"""The server's side of ASGI's lifespan protocol, version 2.0."""

from typing import Any

from sansmcp.runtime.reporting import log_failure, logger

from .calling import App, AsgiEvent, Changes, call_app, describe


class Lifespan:
    """One run of an app's start-up and shutdown. Use it on the app's loop."""

    def __init__(self, app: App) -> None:
        self.state: dict[str, Any] = {}
        self._app = app
        self._changes = Changes()
        self._asked_to_start = self._has_answered = False
        self._must_stop = self._asked_to_stop = self._has_stopped = False
        self._failure: str | None = None  # of the start-up

    async def run(self) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}
        error = await call_app(self._app, scope, self._receive, self._send)
        # An app that raises without saying that it has failed is served all the same: that is how one without a
        # lifespan declines. Only one that has listened is likely to have meant more.
        if error is not None and self._asked_to_start:
            log_failure("The ASGI app's lifespan", error)
            if self._failure is not None:
                self._failure = describe(error)  # Starlette's own message is a whole traceback
        self._has_answered = self._has_stopped = True
        self._changes.announce()

    async def started(self) -> str | None:
        """Wait for the start-up. Returns why it failed, if it did."""
        await self._changes.until(lambda: self._has_answered)
        return self._failure

    async def stop(self) -> None:
        """Shut the app down, unless it failed to start, and wait for that."""
        if await self.started() is None:
            self._must_stop = True
            self._changes.announce()
            await self._changes.until(lambda: self._has_stopped)

    async def _receive(self) -> AsgiEvent:
        if not self._asked_to_start:
            self._asked_to_start = True
            return {"type": "lifespan.startup"}
        await self._changes.until(lambda: self._must_stop and not self._asked_to_stop)
        self._asked_to_stop = True
        return {"type": "lifespan.shutdown"}

    async def _send(self, message: AsgiEvent) -> None:
        match message["type"]:
            case "lifespan.startup.complete":
                self._has_answered = True
            case "lifespan.startup.failed":
                self._has_answered, self._failure = True, message.get("message") or "it gave no reason"
            case "lifespan.shutdown.complete":
                self._has_stopped = True
            case "lifespan.shutdown.failed":
                self._has_stopped = True
                logger.warning("The ASGI app failed to shut down: %s", message.get("message") or "it gave no reason")
            case other:
                raise RuntimeError(f"The ASGI message {other!r} is not part of a lifespan")
        self._changes.announce()
