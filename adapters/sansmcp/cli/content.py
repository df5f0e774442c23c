"""Shows the blocks of a result, and saves those that are not text."""

import mimetypes
import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sansmcp import ProtocolError, types
from sansmcp_core.protocol.numbers import write_exactly

from . import screen


class Display:
    """With `as_json` the result goes out whole. `folder` is where to save, and is made before anything runs."""

    def __init__(self, as_json: bool, folder: Path | None) -> None:
        self._as_json, self._folder = as_json, folder
        self._numbers = count(2)
        self._damaged: list[str] = []
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)

    def tool_result(self, tool: str, result: types.CallToolResult, hide: Callable[[str], str]) -> None:
        lines = [self._block(block, tool) for block in result.content]
        if not any(block.type == "text" for block in result.content) and result.has("structured_content"):
            lines.append(write_exactly(result.structured_content, indent=2, ensure_ascii=False))
        if result.is_error and not self._as_json:
            screen.say(f"sansmcp: {tool} failed: {screen.one_line(hide(' '.join(lines))) or 'it gave no reason'}")
        else:
            self._show(result, lines)

    def refused_result(self, tool: str, error: ProtocolError, hide: Callable[[str], str]) -> None:
        """Show what a tool said, if `error` has it. The tool has run, and perhaps cannot be run again."""
        with suppress(ValueError, ProtocolError):  # `error` is the one to report
            self.tool_result(tool, types.CallToolResult.from_wire(error.data), hide)

    def resource(self, result: types.ReadResourceResult) -> None:
        is_one_text = [type(each) for each in result.contents] == [types.TextResourceContents] and self._folder is None
        self._show(result, [self._contents(each, save_text=True) for each in result.contents], whole=is_one_text)

    def prompt(self, prompt: str, result: types.GetPromptResult) -> None:
        self._show(result, [f"{each.role}: {self._block(each.content, prompt)}" for each in result.messages])

    def _show(self, result: Any, lines: list[str], *, whole: bool = False) -> None:
        if self._as_json:
            screen.write_json(result.to_wire())
        else:
            for line in lines:
                screen.write_result(line, whole=whole)
        if self._damaged and (self._folder is not None or not self._as_json):
            raise ProtocolError(f"The data of {self._damaged[0][:80]!r} is not Base64")

    def _block(self, block: Any, name: str) -> str:
        match block:
            case types.TextContent():
                return block.text
            case types.ImageContent() | types.AudioContent():
                return self._binary(block.data, name.replace(".", "_"), block.mime_type)  # it has no suffix
            case types.EmbeddedResource():
                return self._contents(block.resource, save_text=False)
            case types.ResourceLink():
                return f"[link to {screen.one_line(block.name)}: {screen.one_line(block.uri)}]"
        return f"[a block of the unknown type {screen.one_line(block.type)}; --json shows it]"

    def _contents(self, contents: Any, *, save_text: bool) -> str:
        name = unquote(contents.uri.partition("?")[0].rstrip("/").rpartition("/")[2])
        if isinstance(contents, types.BlobResourceContents):
            return self._binary(contents.blob, name, contents.mime_type)
        if save_text and self._folder is not None:
            return self._keep(contents.text.encode(errors="backslashreplace"), name, contents.mime_type or "text/plain")
        return str(contents.text)

    def _binary(self, encoded: str, name: str, mime_type: str | None) -> str:
        bare = "".join(encoded.split()).rstrip("=")
        try:
            data = b64decode(bare + "=" * (-len(bare) % 4), altchars=b"-_", validate=True)
        except ValueError:  # the rest is shown first: the tool has run, and may not be run again
            self._damaged.append(name)
            return "[data that is not Base64]"
        return self._keep(data, name, mime_type or "application/octet-stream")

    def _keep(self, data: bytes, name: str, mime_type: str) -> str:
        what = f"{screen.one_line(mime_type)}, {len(data):,} bytes"
        if self._folder is None:
            return f"[{what}; --save FOLDER keeps it]"
        # The name is the server's: it may not leave the folder, hide itself, or replace a file.
        plain = Path(re.sub(r"[^\w.-]+", "_", name)[-50:].strip("._-") or "content")
        suffix = plain.suffix or mimetypes.guess_extension(mime_type.partition(";")[0].strip()) or ""
        path = self._folder / f"{plain.stem}{suffix}"
        while path.exists() or path.is_symlink():
            path = self._folder / f"{plain.stem}-{next(self._numbers)}{suffix}"
        with path.open("xb") as file:
            file.write(data)
        line = f"[{what}, saved as {path}]"
        if self._as_json:
            screen.say(line)
        return line
