"""A long result in pages: the model is given the first, and the others are kept for it to read on."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from sansmcp_core import UsageError

from .content import MB, Media

Page: TypeAlias = list[str | Media]

# What counts against a page besides its text, in characters. Many small pieces cost a model more than their text does.
NOTE = 400
TEXT_WRAPPING = 30
MEDIA_WRAPPING = 150
# Of one page. Past 20 images in a request Anthropic takes only small ones, and Gemini takes 20 MB in a request.
MOST_MEDIA = 8
MOST_MEDIA_BYTES = 15 * MB
NOT_KEPT = (
    "No result is kept under that id. It may have been dropped to make room. "
    "To see the rest you would have to run its tool again: do that only if a second run does no harm."
)


class _Kept(NamedTuple):
    pages: list[Page]
    total: int  # of pages, with those that were too much to keep
    size: int
    conversation: Hashable


class KeptResults:
    """The results that a model was given only a part of. Make one for each conversation; any thread may use it.

    It holds `size` characters of text and bytes of media, and drops the results that were read longest ago. Each has
    a random id, so a model can read only what it has been told of. `offered` is whether the tool for reading on is
    among the definitions. It is from the first long result on, and by default from the start.

    Conversations that share one, as in a framework, name themselves to `Toolbox.content`. Each then has `size` of its
    own, and drops its own results first. In all there is room for that many full `conversations`.

    `found` has, by the model's name for each tool, the fingerprint of the definition that a search last showed.
    """

    def __init__(self, size: int = 20_000_000, *, offered: bool = True, conversations: int = 1) -> None:
        if not isinstance(size, int) or size < 0:
            raise UsageError(f"`size` must be a number of characters, not {size!r}")
        if not isinstance(conversations, int) or conversations < 1:
            raise UsageError(f"`conversations` must be a whole number from 1 up, not {conversations!r}")
        self.offered = offered
        self.found: dict[str, str] = {}
        self._size = size
        self._size_of_all = size * conversations
        self._results: OrderedDict[str, _Kept] = OrderedDict()  # the one that was read longest ago is first
        self._lock = threading.Lock()

    def keep(self, pages: list[Page], reader: str, conversation: Hashable = None) -> Page:
        """The first page, with a note of how the tool `reader` gives the others."""
        kept, size = [], 0
        for page in pages:
            if size + _size(page) > self._size:
                break
            kept.append(page)
            size += _size(page)
        id = secrets.token_hex(12)
        with self._lock:
            self.offered = True
            if kept:
                self._results[id] = _Kept(kept, len(pages), size, conversation)
            self._trim([key for key, each in self._results.items() if each.conversation == conversation], self._size)
            self._trim(list(self._results), self._size_of_all)
        rest = [piece for page in pages[1:] for piece in page]
        left_out = f"{sum(len(each) for each in rest if isinstance(each, str)):,} characters"
        if media := sum(isinstance(each, Media) for each in rest):
            left_out += f" and {media:,} images or documents"
        note = f"[The result is long: {left_out} are left out here. {_position(1, len(kept), len(pages), id, reader)}]"
        return [*pages[0], note]

    def read(self, id: str, number: int, reader: str) -> Page:
        """A page, counted from 1, with a note of where it is. For any other, a `LookupError` in words for a model."""
        with self._lock:
            if id not in self._results:
                raise LookupError(NOT_KEPT)
            self._results.move_to_end(id)
            kept, total, _, _ = self._results[id]
        if not 1 <= number <= len(kept):
            raise LookupError(f"Only pages 1 to {len(kept)} can be read.")
        return [*kept[number - 1], f"[{_position(number, len(kept), total, id, reader)}]"]

    def _trim(self, ids: list[str], room: int) -> None:
        """Drop the first of these results until the others fit."""
        used = sum(self._results[id].size for id in ids)
        for id in ids:
            if used <= room:
                break
            used -= self._results.pop(id).size


def paged(pieces: Iterable[str | Media], size: int) -> list[Page]:
    """The pieces in order, on pages that have room for a note within `size` characters. Nothing is lost."""
    pages: list[Page] = [[]]
    room = whole = size - NOTE
    for piece in pieces:
        if isinstance(piece, Media):
            if pages[-1] and (room < MEDIA_WRAPPING or too_much_media([*pages[-1], piece])):
                pages.append([])
                room = whole
            pages[-1].append(piece)
            room -= MEDIA_WRAPPING
            continue
        for part in _parts(piece, room - TEXT_WRAPPING, whole - TEXT_WRAPPING):
            if len(part) + TEXT_WRAPPING > room:
                pages.append([])
                room = whole
            pages[-1].append(part)
            room -= len(part) + TEXT_WRAPPING
    return pages


def fits(pieces: Page, size: int) -> bool:
    """Whether the pieces can be given as they are."""
    characters = sum(len(each) + TEXT_WRAPPING if isinstance(each, str) else MEDIA_WRAPPING for each in pieces)
    return characters <= size and not too_much_media(pieces)


def _parts(text: str, first: int, later: int) -> Iterator[str]:
    """The text in parts of at most these lengths. A part ends with a line, unless that would waste half its room."""
    start, room = 0, first if first > 0 else later
    while len(text) - start > room:
        end = text.rfind("\n", start + room // 2, start + room) + 1 or start + room
        yield text[start:end]
        start, room = end, later
    yield text[start:]


def too_much_media(pieces: Page) -> bool:
    """One piece alone is within the provider's own limit, which may be higher."""
    sizes = [len(each.data) for each in pieces if isinstance(each, Media)]
    return len(sizes) > MOST_MEDIA or (len(sizes) > 1 and sum(sizes) > MOST_MEDIA_BYTES)


def _size(page: Page) -> int:
    return sum(TEXT_WRAPPING + len(each if isinstance(each, str) else each.data) for each in page)


def _position(number: int, kept: int, total: int, id: str, reader: str) -> str:
    words = f"This is page {number} of {total}."
    if number < kept:
        words += f' To read on, call {reader} with {{"id": "{id}", "page": {number + 1}}}, or any page up to {kept}.'
    if kept < total:
        words += f" Pages after {max(kept, 1)} were too much to keep."
    return words
