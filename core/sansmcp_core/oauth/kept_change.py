"""A change to the store that holds tokens which exist nowhere else."""

from collections.abc import Callable, Hashable

from attrs import field, frozen

from .records import Document, Records


@frozen
class KeptChange:
    """The `params` of an `oauth-update` that must not be lost with the client that asks for it.

    A driver may keep it until a save has got through, and meanwhile apply it to the document before any other function.
    Applying it twice is harmless. One with the same `name` is another try at the same change.
    """

    name: Hashable = field(repr=False)
    change: Callable[[Document], Records]

    def __call__(self, document: Document) -> Records:
        return self.change(document)
