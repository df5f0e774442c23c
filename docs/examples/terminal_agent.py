"""A chat in the terminal, with the tools of every server in a file: `python terminal_agent.py mcp.json`.

It needs `pip install anthropic` and ANTHROPIC_API_KEY. Ctrl-D ends it.
"""

import json
import sys
from contextlib import suppress
from threading import RLock
from typing import Any

from anthropic import Anthropic, APIError

from sansmcp import ProposedCall, RequestContext, SyncClientGroup, UsageError, load_config, types
from sansmcp.forms import FormField, form_fields
from sansmcp.providers import AnthropicMessages, AnthropicTools, Budget, KeptResults

MODEL = "claude-sonnet-4-6"
MOST_STEPS = 20  # of the model's, for one message of the user's

llm = Anthropic()
terminal = RLock()  # servers ask from other threads, and may do so at once
always_allowed: set[tuple[str | None, str]] = set()


def show(text: str, end: str = "\n") -> None:
    """Text from a server or a model may hold escape codes, which must not reach the terminal."""
    print("".join(each if each.isprintable() or each in "\n\t" else "?" for each in text), end=end, flush=True)


def ask(question: str) -> str:
    with terminal:
        show(question, end=" ")
        return input().strip()


def approve(call: ProposedCall) -> bool:
    tool = call.server, call.tool.fingerprint  # so "always" lapses if the server changes the tool
    if tool in always_allowed:
        return True
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    answer = ask(f"Run {call.tool.name} on {call.server} with {arguments}? [y]es, [a]lways, [N]o:").lower()
    if answer in ("a", "always"):
        always_allowed.add(tool)
    return answer in ("y", "yes", "a", "always")


def agrees(question: str) -> bool:
    return ask(f"{question} [y/N]").lower() in ("y", "yes")


def who(context: RequestContext) -> str:
    return info.name if (info := context.session.server_info) else "A server"


def sample(context: RequestContext, params: types.CreateMessageRequestParams) -> Any:
    convert = AnthropicMessages(max_tokens=1024)
    request = convert.sampling_request(params)
    if not agrees(f"{who(context)} wants to send your model {json.dumps(request, ensure_ascii=False)}. Allow it?"):
        return types.ErrorData(code=-1, message="The user refused")
    return convert.sampling_result(params, llm.messages.create(model=MODEL, **request))


def value_for(field: FormField) -> Any:
    default = "" if field.default is None else f" [{field.default}]"
    while True:
        try:
            return field.read(ask(f"  {field.title} ({field.hint}){default}:"))
        except UsageError as problem:
            show(f"  {problem}")


def fill_in(context: RequestContext, params: types.ElicitRequestParams) -> types.ElicitResult:
    with terminal:
        show(f"{who(context)} asks: {params.message}")
        if isinstance(params, types.ElicitRequestURLParams):
            return types.ElicitResult(action="accept" if agrees(f"Will you visit {params.url} ?") else "decline")
        values = {field.name: value_for(field) for field in form_fields(params)}
        if not agrees("Send?"):
            return types.ElicitResult(action="decline")
    return types.ElicitResult(action="accept", content={name: v for name, v in values.items() if v is not None})


def answer(group: SyncClientGroup, messages: list[Any], budget: Budget) -> None:
    for _ in range(MOST_STEPS):
        tools = AnthropicTools(group.tools, budget=budget)
        sent = tools.fitted(messages)
        with llm.messages.stream(model=MODEL, max_tokens=4096, messages=sent, tools=tools.definitions) as stream:
            for text in stream.text_stream:
                show(text, end="")
            reply = stream.get_final_message()
        show("")
        calls = tools.calls(reply)
        if reply.content:
            messages.append({"role": "assistant", "content": reply.content})
        if not calls:
            return
        messages += tools.messages(calls, [call.run(group) for call in calls])
    show(f"Stopped after {MOST_STEPS} steps.")


def main(server_file: str = "mcp.json") -> None:
    messages: list[Any] = []
    budget = Budget(definitions=10_000, kept=KeptResults())  # past 10,000 characters, the model searches for tools
    with (
        suppress(EOFError, KeyboardInterrupt),
        SyncClientGroup(
            load_config(server_file), lazy=True, approve=approve, sampling_callback=sample, elicitation_callback=fill_in
        ) as group,
    ):
        for name, status in group.servers.items():
            show(f"{name}: {status}")
        while True:
            if question := ask(">"):
                messages.append({"role": "user", "content": question})
                try:
                    answer(group, messages, budget)
                except APIError as error:
                    show(f"The model failed: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
