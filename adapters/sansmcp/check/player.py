"""Plays cases on a server under the judge's eye, and starts the server again whenever it must."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from io import TextIOBase
from typing import Any

import anyio
from attrs import Factory, define, evolve

from sansmcp import Client, MCPError, StdioServerParameters, UnsupportedError, UsageError, stdio_client, types
from sansmcp_core import Config, Judge, Traced, Violation, what_is_missing
from sansmcp_core.inspection.claims import judge_last_output, judge_omission
from sansmcp_core.inspection.failures import failure_in
from sansmcp_core.inspection.prober import Conduct
from sansmcp_core.inspection.shapes import members
from sansmcp_core.inspection.verdicts import Tally

from .claims import try_hint, try_lists
from .feeding import feed, find_ids
from .probing import Probing
from .steps import Step, expand
from .tapping import tap
from .values import CannotDrawError, Json, Values

ResultCheck = Callable[[Json, types.CallToolResult], object]
# The name of a list: the capability that promises it, and the end of its verbs' names
LISTS = {
    "tools": ("tools", "tools"),
    "prompts": ("prompts", "prompts"),
    "resources": ("resources", "resources"),
    "templates": ("resources", "resource_templates"),
}
FATAL = ("crash", "hang", "slow")  # after these, the server is started again
LINGER = 0.1  # seconds for what a server sends late, when a case is played to confirm a finding
STDERR_KEPT = 4000  # characters
PROBERS_OPTIONS = ("limits", "timeouts", "secrets")  # the client's options that the prober uses too


@define
class Played:
    """What came of a case."""

    violations: list[Violation] = Factory(list)
    ids: Json = Factory(dict)
    results: list[tuple[Step, Json]] = Factory(list)  # of the steps that succeeded, with the arguments that were sent
    succeeded: bool = False  # its last step had a result that is no error
    refusal: str | None = None  # or else what the server said to that step
    was_asked: bool = False  # the server had a question
    denial: MCPError | None = None  # the server wants better credentials
    obstacle: str | None = None  # what kept a probe from testing its rule, such as "HTTP 429"
    is_cut_short: bool = False  # the time ran out between two of its calls
    stderr: str = ""


class _Stderr(TextIOBase):
    """Keeps the end of what the server writes, and passes it all on to `copy`."""

    def __init__(self, copy: Any) -> None:
        self.text, self._copy = "", copy

    def write(self, text: str) -> int:
        self.text = (self.text + text)[-STDERR_KEPT:]
        if self._copy is not None:
            self._copy.write(text)
        return len(text)


def _always() -> bool:
    return True


class Player:
    """Has one connection at a time. `options` are the client's, and `values_of` knows each step's arguments."""

    def __init__(
        self,
        server: Any,
        options: Mapping[str, Any],
        timeout: float,
        properties: Mapping[str, ResultCheck],
        values_of: Callable[[Step], Values | None],
    ) -> None:
        self._options = dict(options)
        self._stderr = _Stderr(self._options.pop("errlog", None))
        self._in_order = not (isinstance(server, str) or hasattr(server, "__aenter__"))
        errlog: Any = self._stderr
        server = stdio_client(server, errlog) if isinstance(server, StdioServerParameters) else server
        self.tap = tap(server, self._options)
        self._server = server if self.tap is None else self.tap.transport
        self.probing: Probing | None = None  # set once the server has started, if its transport can be probed
        self._timeout = timeout
        self._properties = properties
        self._values_of = values_of
        self._events: list[object] = []
        self._fatal_at_start: set[str] = set()  # labels of the steps that are left out from then on
        self._is_open = self._is_bare = False
        self._played = Played()
        self._has_time: Callable[[], bool] = _always
        self._answer = ""
        self.listed: dict[str, list[Any]] = {}
        self.has_tools = False  # even if the client's rules keep them all out of `listed`
        self.tool_names: dict[str, None] = {}  # as the server lists them, with those that the client leaves out
        self.history: list[Step] = []  # since the server was started
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)  # by tool, over all connections

    async def start(self, *, bare: bool = False) -> Played:
        """Connect anew and list everything, so that the judge knows it. A `bare` client declares no capability."""
        await self.close()
        self._events.clear()
        self._stderr.text, self._is_bare, self.history = "", bare, []
        self._judge = Judge(self._options.get("limits"), in_order=self._in_order)
        self.client = Client(self._server, **self._client_options())
        await self.client.__aenter__()
        self._is_open = True
        declared, whole = self.client.server_capabilities.to_wire(), Played()
        steps = [Step("list", name) for name, (needs, _) in LISTS.items() if not declared or needs in declared]
        for step in Step("ping"), *steps:
            if step.label not in self._fatal_at_start:
                played = await self._play([step], settles=False)
                whole.violations += played.violations
                whole.stderr += played.stderr
                if played.denial is not None:
                    raise played.denial
                if not self._is_open:
                    self._fatal_at_start.add(step.label)
                    whole.violations += (await self.start(bare=bare)).violations
                    break
        if self.tap is not None and self.probing is None and "ping" not in self._fatal_at_start:
            config = Config(**{key: self._options[key] for key in PROBERS_OPTIONS if self._options.get(key)})
            conduct = Conduct(self.client.protocol_version, self._timeout, self.tap.is_local, self.tap.is_process)
            self.probing = Probing(self.tap, config, conduct)
        return whole

    async def close(self) -> None:
        if self.probing is not None:
            await self.probing.close()
        await self._close_client()

    async def _close_client(self) -> None:
        if self._is_open:
            self._is_open = False
            await self.client.aclose()

    async def play(
        self, steps: Sequence[Step], *, afresh: bool = False, has_time: Callable[[], bool] = _always
    ) -> Played:
        """Play the steps, but begin no more calls once `has_time` is false.

        Raises `MCPError` only if the server cannot be started again.
        """
        if probes := [step for step in steps if step.do == "probe"]:
            return await self._probe(probes, afresh)
        bare = any(step.answer == "undeclared" for step in steps)
        if afresh or not self._is_open or bare != self._is_bare:
            await self.start(bare=bare)
        self.history += steps
        return await self._play(steps, linger=LINGER if afresh else 0, has_time=has_time)

    async def _probe(self, steps: list[Step], afresh: bool) -> Played:
        """Play probes. The client is closed first, since two processes of one server may get in each other's way."""
        if self.probing is None:
            raise UsageError("This server cannot be probed")
        await self._close_client()
        self._stderr.text = ""
        violations = await self.probing.play(steps, afresh=afresh)
        self.history = [*self.probing.history]
        return Played(violations, obstacle=self.probing.obstacle, stderr=self._stderr.text)

    def _client_options(self) -> dict[str, Any]:
        traced, handler = self._options.get("trace"), self._events.append

        def trace(direction: Any, message: Json) -> None:
            self._events.append(Traced(direction, message))
            if isinstance(tools := members(message, "result").get("tools"), list):
                self.has_tools |= bool(tools)
                names = (each.get("name") for each in tools if isinstance(each, dict))
                self.tool_names |= {name: None for name in names if isinstance(name, str)}
            if traced is not None:
                traced(direction, message)

        ours = {"trace": trace, "event_handler": handler, "read_timeout_seconds": self._timeout, "cache": False}
        answers = {
            "elicitation_callback": self._fill_form,
            "elicitation_capabilities": types.ElicitationCapability.from_wire({"form": {}, "url": {}}),
            "sampling_callback": self._sample,
            "list_roots_callback": self._list_roots,
        }
        return {**self._options, **ours, **(dict.fromkeys(answers) if self._is_bare else answers)}

    async def _play(
        self, steps: Sequence[Step], *, settles: bool = True, linger: float = 0, has_time: Callable[[], bool] = _always
    ) -> Played:
        played = self._played = Played()
        self._has_time = has_time
        failures: list[Violation] = []
        async with anyio.create_task_group() as group:
            for at, step in enumerate(steps):
                if at and self._is_out_of_time():
                    break
                if step.overlap:
                    group.start_soon(self._attempt, step, failures)
                    await anyio.lowlevel.checkpoint()
                elif self._may_go_on(failures):
                    played.violations += await self._take_step(step, failures)
        outcome = played.succeeded, played.refusal
        if settles and self._may_go_on(failures):
            await anyio.sleep(linger)
            if "ping" not in self._fatal_at_start:  # by its answer, all that the case caused has had time to arrive
                await self._attempt(Step("ping"), failures)
        await anyio.lowlevel.checkpoint()  # the client's events come by a task of their own
        played.succeeded, played.refusal = outcome
        events, self._events[:] = self._events[:], []
        told = [violation for event in events for violation in self._judge.observe(event)]
        # The client refuses much of what the judge does, and the judge says it better.
        is_told = any(not each.is_warning for each in told)
        told += [each for each in failures if not (is_told and each.rule == "malformed")]
        played.violations += [each for each in told if each.rule not in FATAL]
        if fatal := sorted((each for each in told if each.rule in FATAL), key=lambda each: FATAL.index(each.rule)):
            played.violations.append(evolve(fatal[0], subject=_blamed(steps)))
        played.stderr, self._stderr.text = self._stderr.text, ""
        if fatal:
            await self.close()
        return played

    def _may_go_on(self, failures: list[Violation]) -> bool:
        return self._is_open and not any(each.rule in FATAL for each in failures)

    def _is_out_of_time(self) -> bool:
        self._played.is_cut_short = not self._has_time()
        return self._played.is_cut_short

    async def _take_step(self, step: Step, failures: list[Violation]) -> list[Violation]:
        """Play one step. Returns the broken rules that the judge cannot see in any single message."""
        played = self._played

        async def call(each: Step) -> Json | None:
            if not self._may_go_on(failures) or self._is_out_of_time():
                return None
            await self._attempt(each, failures)
            return played.results[-1][1] if played.succeeded else None

        def notices() -> set[str]:
            return {str(each.message.get("method")) for each in self._events if isinstance(each, Traced)}

        if step.claim:
            return await try_hint(step, call)
        if step.do == "changes":
            return await try_lists(step, call, self.client, self.listed, notices)
        if step.do == "exit" and self.tap is not None:
            self.tap.keep_output()
            await self._close_client()
            return [*judge_last_output(self.tap.output)]
        await self._attempt(step, failures)
        if step.omits and played.refusal and (values := self._values_of(step)):
            absent = [name for name in values.names if name != step.omits and name not in step.arguments]
            return [*judge_omission(step.name, step.omits, absent, played.refusal)]
        return []

    async def _attempt(self, step: Step, failures: list[Violation]) -> None:
        played, values = self._played, self._values_of(step)
        arguments = feed(values, step.arguments, played.ids) if step.feed and values else step.arguments
        self._answer, played.succeeded, result, refusal = step.answer, False, None, None
        patience = 2 * self._timeout if step.cancel_after is None else step.cancel_after
        with anyio.move_on_after(patience) as waiting:
            try:
                result = await self._perform(step, arguments)
            except MCPError as error:
                failures += self._judge.observe_error(error, step.label)
                refusal = str(error)
                if what_is_missing(error)[0] == "credentials":
                    played.denial = error
            except UsageError:  # the client will not send it, as when a header cannot carry an argument
                return
        if waiting.cancelled_caught and step.cancel_after is None:
            failures.append(
                Violation("slow", "", f"It was still at work after {patience:g} s, and was cancelled", True)
            )
        wire = {} if result is None else result.to_wire()
        played.refusal = refusal or failure_in(wire)
        played.succeeded = result is not None and played.refusal is None
        if step.do == "tool":
            is_valid = values is None or values.fits(arguments) is not False
            self.tallies[step.name].count(is_valid=is_valid, has_succeeded=played.succeeded, refusal=played.refusal)
        if result is None:
            return
        if played.succeeded:
            played.ids |= find_ids([arguments, wire])
            played.results.append((Step(step.do, step.name, arguments), wire))
        if step.do == "tool" and step.name in self._properties and values and values.fits(arguments):
            try:
                self._properties[step.name](arguments, result)
            except Exception as error:
                played.violations.append(Violation("property", step.label, f"{type(error).__name__}: {error}"))

    async def _perform(self, step: Step, arguments: Json) -> Any:
        client, name = self.client, step.name
        # Asking for progress has the server report it. `minimal_meta` is for servers that refuse to be asked.
        watching: Any = {} if self._options.get("minimal_meta") else {"progress_callback": lambda *_: None}
        match step.do:
            case "tool":
                return await client.call_tool(name, arguments, **watching)
            case "prompt":
                return await client.get_prompt(name, arguments, **watching)
            case "resource" | "template":
                return await client.read_resource(
                    name if step.do == "resource" else expand(name, arguments), **watching
                )
            case "complete-prompt":
                return await client.complete(types.PromptReference(name=name), arguments)
            case "complete-template":
                return await client.complete(types.ResourceTemplateReference(uri=name), arguments)
            case "list" if name in LISTS and arguments:
                await getattr(client, f"list_{LISTS[name][1]}")(cursor=arguments.get("cursor"))
            case "list" if name in LISTS:
                items = getattr(client, f"iter_{LISTS[name][1]}")(allow_partial=True)
                self.listed[name] = [item async for item in items]
            case "listen":
                async with client.listen(tools_list_changed=True, resource_subscriptions=[name] if name else []):
                    pass
            case "log":
                await client.set_logging_level(name)  # type: ignore[arg-type]  # the verb checks the level
            case "ping":
                try:
                    await client.send_ping()
                except UnsupportedError:  # the modern era has no ping, but every server of it describes itself
                    await client.send_request(types.DiscoverRequest())
        return None

    async def _fill_form(self, _: object, params: Any) -> types.ElicitResult:
        self._played.was_asked = True
        if self._answer in ("least", "all") and isinstance(params, types.ElicitRequestFormParams):
            with suppress(CannotDrawError):
                content = _filled(json.dumps(params.requested_schema), self._answer == "all")
                return types.ElicitResult(action="accept", content=content)
        return types.ElicitResult(action="cancel" if self._answer == "cancel" else "decline")  # no URL is visited

    async def _sample(self, _: object, params: Any) -> Any:
        self._played.was_asked = True
        if self._answer in ("decline", "cancel"):
            return types.ErrorData(code=-1, message="The user refused")
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="a"), model="none")

    async def _list_roots(self, _: object) -> types.ListRootsResult:
        return types.ListRootsResult(roots=[])


@lru_cache(maxsize=64)
def _filled(form: str, full: bool) -> Json:
    """A form always gets the same answer, so that a case can be played again."""
    return Values(json.loads(form)).draw(0, 1, full=full)[0]


def _blamed(steps: Sequence[Step]) -> str:
    """A crash or a hang has no message to name its cause, so the case does."""
    if any(step.cancel_after is not None for step in steps):
        return "cancellation"
    if any(step.overlap for step in steps):
        return "overlapping calls"
    return steps[-1].label if steps else ""
