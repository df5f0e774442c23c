"""What a client relies on in a custom transport, as checks that an author can point at their own."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from sansmcp.links.stream_types import Transport
from sansmcp_core import REVISIONS, Binding, Framing, Limits, UsageError

from .checklist import chosen, run_checks
from .transport_checks import connections, messages
from .transport_checks.framings import listen_in_memory
from .transport_checks.subject import Serve, Subject

Listen = Callable[[Serve], AbstractAsyncContextManager[Transport | Binding | Callable[[], Transport | Binding]]]
LARGE = (4 << 20) + 1024  # bytes: past the default limits of common libraries, and any socket's buffer
SMALLEST_LIMIT = 4096  # bytes that the checks' own messages need


async def check_transport(
    listen: Listen | Callable[[], Framing],
    *names: str,
    timeout: float = 30.0,
    idle: float = 6.0,
    server_framing: Callable[[], Framing] | None = None,
    max_message_bytes: int | None = None,
) -> None:
    """Hold a transport to its contract, with the named checks or all. Raises `AssertionError` with each that failed.

    A `Framing` needs no server: give its class in place of `listen`, and `server_framing` if the other end differs.

    Otherwise `listen(serve)` is an async context manager that starts your kind of server. For each connection, the
    server calls `await serve(read, write)` with its own side's streams, and then closes the connection. Its `write`
    should also have `await write.send_raw(data)`, which sends any bytes as one frame. Without that, no frame that is
    not JSON can be tried, and the suite warns of it.

    `listen` yields a transport to the server, not yet entered, or a binding. Better still, it yields a function that
    makes either: then one server is connected to again, and twice at once. Without a function the second connection
    comes from a second `listen`, so do not give that a fixed port or subject.

    A check that takes over `timeout` seconds says what it was waiting for, and is the last to run. Messages are of up
    to `max_message_bytes`, by default just over 4 MiB: give less if your medium has a limit. `TRANSPORT_CHECKS` holds
    the names, for `pytest.mark.parametrize`. This is what each check catches:

    - `messages_arrive_unchanged`: damage to line breaks, Unicode, numbers, nulls or ids; changes to the caller's dict.
    - `messages_keep_their_order`: loss, repeats or reordering in a burst of 1,100, while each side is slow to read.
    - `messages_may_be_split_anywhere`: a read that ends inside a header or a character, or holds several messages.
    - `messages_and_ids_may_repeat`: dropping what looks like a duplicate; taking the server's ids for the client's.
    - `messages_of_any_size_pass`, `large_messages_pass`: a slip at one length, such as 255 or 65,536; a limit of 4 MiB
      or less; a deadlock when both sides send.
    - `the_server_may_speak_first`: reading that waits for a request.
    - `cancellations_arrive`, `errors_arrive`: a dropped cancellation; a dropped error reply, either way.
    - `a_bad_frame_is_survived`: a `read` that raises or ends at a frame that is no message.
    - `a_handshake_era_client_works`, `a_modern_client_works`: whatever stops a real `Client`, with progress, a question
      and 20 calls at once.
    - `a_call_in_flight_is_not_sent_again`: a tool call that is resent after a loss, or is said not to have been sent.
    - `read_ends_when_the_server_leaves`: last messages that are lost; a `read` that never ends.
    - `leaving_closes_the_connection`, `an_exception_passes_and_closes`, `cancellation_closes_the_connection`: a leaked
      connection; a swallowed exception.
    - `reopening_starts_afresh`: half a message, or an open request, that is kept for the next connection. It needs a
      framing, a binding that `reopens`, or a function.
    - `two_connections_keep_apart`: a buffer or a connection that two transports share.
    - `leaving_frees_descriptors`, `leaving_ends_its_tasks`: a file, socket, task or thread that each connection leaves
      behind. The first needs `/dev/fd`, which Windows lacks.
    - `an_idle_connection_lives`: giving up, or resending a call, within `idle` seconds. The check takes that long.
    """
    if max_message_bytes is not None and max_message_bytes < SMALLEST_LIMIT:
        raise UsageError(f"max_message_bytes must be at least {SMALLEST_LIMIT}")
    largest = min(max_message_bytes or LARGE, Limits().max_message_bytes)
    given: Any = listen
    made = given.func if isinstance(given, partial) else given
    if server_framing is not None or (isinstance(made, type) and issubclass(made, Framing)):
        subject = Subject(partial(listen_in_memory, given, server_framing or given), largest, idle=0, is_framing=True)
    else:
        subject = Subject(given, largest, idle)
    extra = {"an_idle_connection_lives": subject.idle}
    checks = [(name, partial(_CHECKS[name], subject), timeout + extra.get(name, 0)) for name in chosen(names, _CHECKS)]
    await run_checks("transport", checks, stop_if_stuck=True)


_CHECKS: dict[str, Callable[[Subject], Awaitable[None]]] = {
    "messages_arrive_unchanged": messages.arrive_unchanged,
    "messages_keep_their_order": messages.keep_their_order,
    "messages_may_be_split_anywhere": messages.may_be_split,
    "messages_and_ids_may_repeat": messages.may_repeat,
    "messages_of_any_size_pass": messages.any_size_passes,
    "large_messages_pass": messages.large_ones_pass,
    "the_server_may_speak_first": messages.server_speaks_first,
    "cancellations_arrive": messages.cancellations_arrive,
    "errors_arrive": messages.errors_arrive,
    "a_bad_frame_is_survived": messages.bad_frames_are_survived,
    "a_handshake_era_client_works": partial(connections.serves_a_client, REVISIONS[-2]),
    "a_modern_client_works": partial(connections.serves_a_client, REVISIONS[-1]),
    "a_call_in_flight_is_not_sent_again": connections.never_resends,
    "read_ends_when_the_server_leaves": connections.read_ends_at_hang_up,
    "leaving_closes_the_connection": partial(connections.leaving_closes, "normally"),
    "an_exception_passes_and_closes": partial(connections.leaving_closes, "raising"),
    "cancellation_closes_the_connection": partial(connections.leaving_closes, "cancelled"),
    "reopening_starts_afresh": connections.reopens_afresh,
    "two_connections_keep_apart": connections.two_keep_apart,
    "leaving_frees_descriptors": connections.frees_descriptors,
    "leaving_ends_its_tasks": connections.ends_its_tasks,
    "an_idle_connection_lives": connections.lives_when_idle,
}
TRANSPORT_CHECKS = tuple(_CHECKS)
