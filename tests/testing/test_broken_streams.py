"""`check_transport` catches what is planted in two sound streams. Time is virtual, so a timeout costs nothing."""

import json
import os
import threading
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from math import inf

import anyio
import pytest
import trio
import trio.testing

from sansmcp import UsageError
from sansmcp.testing import check_transport


class InMemory:
    """A sound transport, for the others to break."""

    def __init__(self, dial):
        self.dial = dial
        self.read, self.write = dial()

    async def __aenter__(self):
        return self, self

    async def __aexit__(self, kind, error, traceback):
        self.write.close()

    async def send(self, message):
        await self.write.send(json.dumps(message))

    async def send_raw(self, data):
        await self.write.send(data)

    def __aiter__(self):
        return self

    async def __anext__(self):
        frame = await anext(self.read)
        try:
            return json.loads(frame)
        except ValueError as error:
            return error


class SplitsLines(InMemory):
    async def send(self, message):
        await super().send(json.loads(" ".join(json.dumps(message, ensure_ascii=False).splitlines())))


class ChangesTheCallersMessage(InMemory):
    async def send(self, message):
        await super().send(message)
        message.pop("jsonrpc")


class YieldsText(InMemory):
    async def __anext__(self):
        return json.dumps(await super().__anext__())


class DropsUnderLoad(InMemory):
    async def send(self, message):
        if message.get("id") != 200:
            await super().send(message)


class Repeats(InMemory):
    async def send(self, message):
        for _ in range(1 + (message.get("id") == 200)):
            await super().send(message)


class Reorders(InMemory):
    async def send(self, message):
        swapped = {200: 201, 201: 200}
        await super().send({**message, "id": swapped[message["id"]]} if message.get("id") in swapped else message)


class HasASmallLimit(InMemory):
    async def send(self, message):
        await super().send(json.loads(json.dumps(message)[:65536]))


class ReadsOnlyAfterSending(InMemory):
    has_sent = False

    async def send(self, message):
        self.has_sent = True
        await super().send(message)

    async def __anext__(self):
        while not self.has_sent:
            await anyio.sleep(1)
        return await super().__anext__()


class NeverEnds(InMemory):
    async def __anext__(self):
        with suppress(StopAsyncIteration):
            return await super().__anext__()
        await anyio.sleep_forever()


class ComplainsForEver(InMemory):
    async def __anext__(self):
        with suppress(StopAsyncIteration):
            return await super().__anext__()
        return EOFError()


class Leaks(InMemory):
    async def __aexit__(self, kind, error, traceback):
        pass


class Swallows(InMemory):
    async def __aexit__(self, kind, error, traceback):
        self.write.close()
        return isinstance(error, Exception)


class LeaksWhenCancelled(InMemory):
    async def __aexit__(self, kind, error, traceback):
        await anyio.lowlevel.checkpoint()
        self.write.close()


class DropsReplies(InMemory):
    async def send(self, message):
        if "method" in message:
            await super().send(message)


class DropsMeta(InMemory):
    async def send(self, message):
        params = {key: value for key, value in message.get("params", {}).items() if key != "_meta"}
        await super().send({**message, "params": params})


class DropsCancellations(InMemory):
    async def send(self, message):
        if message.get("method") != "notifications/cancelled":
            await super().send(message)


class DropsOutgoingErrors(InMemory):
    async def send(self, message):
        if "error" not in message:
            await super().send(message)


class RaisesOnABadFrame(InMemory):
    async def __anext__(self):
        return json.loads(await anext(self.read))


class DiesWhenIdle(InMemory):
    async def __anext__(self):
        with anyio.move_on_after(5):
            return await super().__anext__()
        raise StopAsyncIteration


class LeaksADescriptor(InMemory):
    async def __aenter__(self):
        self.file = os.fdopen(os.open(os.devnull, os.O_RDONLY))
        return self, self


class LeaksATask(InMemory):
    async def __aenter__(self):
        trio.lowlevel.spawn_system_task(trio.sleep_forever)
        return self, self


class ReconnectsAndResends(InMemory):
    unanswered = None

    async def send(self, message):
        self.unanswered = message
        await super().send(message)

    async def __anext__(self):
        with suppress(StopAsyncIteration):
            return await super().__anext__()
        self.read, self.write = self.dial()
        await self.send(self.unanswered)
        return await super().__anext__()


class ResendsWhenSlow(InMemory):
    call = None

    async def send(self, message):
        self.call = message if message.get("method") == "tools/call" else self.call
        await super().send(message)

    async def __anext__(self):
        while True:
            with anyio.move_on_after(5):
                return await super().__anext__()
            await self.send(self.call)


class DropsEqualMessages(InMemory):
    last = None

    async def send(self, message):
        if message != self.last:
            await super().send(message)
        self.last = message


class DropsIdsItHasSeen(InMemory):
    async def __anext__(self):
        seen = vars(self).setdefault("seen", set())
        while (id := (message := await super().__anext__()).get("id", object())) in seen:
            pass
        seen.add(id)
        return message


class DropsWhenTheReaderIsSlow(InMemory):
    async def __anext__(self):
        while self.read.statistics().current_buffer_used > 1024:
            self.read.receive_nowait()
        return await super().__anext__()


class LosesTheLastMessages(InMemory):
    async def __anext__(self):
        if not self.read.statistics().open_send_streams:
            raise StopAsyncIteration
        return await super().__anext__()


class DecodesEachChunk(InMemory):
    async def __anext__(self):
        frame = await anext(self.read)
        frame = frame if isinstance(frame, bytes) else frame.encode()
        chunks = [frame[at : at + 65536] for at in range(0, len(frame), 65536)]
        return json.loads("".join(chunk.decode(errors="replace") for chunk in chunks))


class TakesNullForTheEnd(InMemory):
    async def __anext__(self):
        if (message := await super().__anext__()) is None:
            raise StopAsyncIteration
        return message


class ExpectsOnlyBadJson(InMemory):
    async def __anext__(self):
        try:
            return json.loads(await anext(self.read))
        except json.JSONDecodeError as error:
            return error


class SharesItsConnection(InMemory):
    async def __aenter__(self):
        type(self).latest = self.write
        return self, self

    async def send(self, message):
        await self.latest.send(json.dumps(message))


BROKEN = {
    LeaksATask: "leaving_ends_its_tasks",
    ReconnectsAndResends: "a_call_in_flight_is_not_sent_again",
    ResendsWhenSlow: "an_idle_connection_lives",
    DropsEqualMessages: "messages_and_ids_may_repeat",
    DropsIdsItHasSeen: "messages_and_ids_may_repeat",
    DropsWhenTheReaderIsSlow: "messages_keep_their_order",
    LosesTheLastMessages: "read_ends_when_the_server_leaves",
    DecodesEachChunk: "messages_may_be_split_anywhere",
    TakesNullForTheEnd: "a_bad_frame_is_survived",
    ExpectsOnlyBadJson: "a_bad_frame_is_survived",
    SharesItsConnection: "two_connections_keep_apart",
    DropsCancellations: "cancellations_arrive",
    DropsOutgoingErrors: "errors_arrive",
    RaisesOnABadFrame: "a_bad_frame_is_survived",
    DiesWhenIdle: "an_idle_connection_lives",
    LeaksADescriptor: "leaving_frees_descriptors",
    SplitsLines: "messages_arrive_unchanged",
    ChangesTheCallersMessage: "messages_arrive_unchanged",
    YieldsText: "messages_arrive_unchanged",
    DropsUnderLoad: "messages_keep_their_order",
    Repeats: "messages_keep_their_order",
    Reorders: "messages_keep_their_order",
    HasASmallLimit: "large_messages_pass",
    ReadsOnlyAfterSending: "the_server_may_speak_first",
    NeverEnds: "read_ends_when_the_server_leaves",
    ComplainsForEver: "read_ends_when_the_server_leaves",
    Leaks: "leaving_closes_the_connection",
    Swallows: "an_exception_passes_and_closes",
    LeaksWhenCancelled: "cancellation_closes_the_connection",
    DropsReplies: "a_handshake_era_client_works",
    DropsMeta: "a_modern_client_works",
}


def check_in_memory(kind, *names, server=InMemory, **options):
    @asynccontextmanager
    async def listen(serve):
        async def handle(read, write):
            with write:
                await serve(end := server(lambda: (read, write)), end)

        def dial():
            streams = [*anyio.create_memory_object_stream(inf), *anyio.create_memory_object_stream(inf)]
            up, server_reads, down, client_reads = map(closing.enter_context, streams)
            group.start_soon(handle, server_reads, down)
            return client_reads, up

        with ExitStack() as closing:
            async with anyio.create_task_group() as group:
                yield kind(dial)
                group.cancel_scope.cancel()

    trio.run(partial(check_transport, listen, *names, **options), clock=trio.testing.MockClock(autojump_threshold=0))


def test_the_sound_streams_pass():
    check_in_memory(InMemory)


@pytest.mark.parametrize("kind, check", BROKEN.items())
def test_broken_streams_fail(kind, check):
    with pytest.raises(AssertionError, match=f"\n{check}: "):
        check_in_memory(kind, check)


def test_a_leaked_thread_is_found():
    test_is_over = threading.Event()

    class LeaksAThread(InMemory):
        async def __aenter__(self):
            threading.Thread(target=test_is_over.wait).start()
            return self, self

    with ExitStack() as stack, pytest.raises(AssertionError, match="threads were still running"):
        stack.callback(test_is_over.set)
        check_in_memory(LeaksAThread, "leaving_ends_its_tasks")


def test_a_resent_call_is_named():
    with pytest.raises(AssertionError, match="sent again after its connection was lost, so the tool ran twice"):
        check_in_memory(ReconnectsAndResends, "a_call_in_flight_is_not_sent_again")


def test_a_server_that_cannot_send_a_bad_frame_is_pointed_out():
    class Plain(InMemory):
        send_raw = property()  # so that it has none

    with pytest.warns(UserWarning, match="has no send_raw"):
        check_in_memory(InMemory, "a_bad_frame_is_survived", server=Plain)


def test_a_transport_may_refuse_binary_frames():
    class TextOnly(InMemory):
        async def __anext__(self):
            frame = await anext(self.read)
            return json.loads(frame) if isinstance(frame, str) else ValueError("a binary frame")

    check_in_memory(TextOnly, "messages_may_be_split_anywhere", "a_bad_frame_is_survived")


@pytest.mark.parametrize("limit", [4096, 100_000])
def test_no_message_is_larger_than_the_stated_limit(limit):
    sizes = []

    class Measuring(InMemory):
        async def __anext__(self):
            sizes.append(len(json.dumps(message := await super().__anext__(), default=str)))
            return message

    check_in_memory(Measuring, server=Measuring, max_message_bytes=limit)
    assert limit - 100 < max(sizes) <= limit


def test_failures_are_told_together_until_one_times_out_and_says_for_what():
    class Worse(Swallows, DropsOutgoingErrors, ReadsOnlyAfterSending):
        pass

    names = "an_exception_passes_and_closes", "the_server_may_speak_first", "errors_arrive"
    with pytest.raises(AssertionError) as failed:
        check_in_memory(Worse, *names)
    assert str(failed.value).splitlines()[1:] == [
        "an_exception_passes_and_closes: The transport swallowed an exception from inside `async with`",
        "the_server_may_speak_first: not done in 30 s, while waiting for read to yield test/notice",
        "The later checks were not run, since each might wait as long.",
    ]


def test_a_transport_that_hangs_as_it_is_left_is_named():
    class Hangs(InMemory):
        async def __aexit__(self, kind, error, traceback):
            await anyio.sleep_forever()

    with pytest.raises(AssertionError, match="while waiting for the transport to be left"):
        check_in_memory(Hangs)


def test_bad_arguments_are_refused():
    with pytest.raises(UsageError, match="no check 'nope'"):
        check_in_memory(InMemory, "nope")
    with pytest.raises(UsageError, match="at least 4096"):
        check_in_memory(InMemory, max_message_bytes=100)
