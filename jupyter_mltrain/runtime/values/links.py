"""Links a job's outputs to the notebook's objects, of which the job has had copies."""

from __future__ import annotations

from typing import Any

from . import arrays
from .pickler import Dump

Objects = list[dict[int, Any]]  # those of a bundle, by group and by position in its pickle


class Origins:
    """Knows, in a job, which of the notebook's objects each input stands for."""

    def __init__(self, inputs: Objects) -> None:
        self._places: dict[int, tuple[int, int]] = {}
        contiguous = []
        for group, objects in enumerate(inputs):
            for position, value in objects.items():
                self._places[id(value)] = (group, position)
                if arrays.can_share(value) and value.flags.forc:
                    contiguous.append(value)
        self._blocks = arrays.Blocks(contiguous)

    def of(self, dump: Dump) -> dict[str, list[Any]]:
        """Return the `links` of a group's objects, and its new `views` of the inputs' arrays."""
        links, views = [], []
        shareable = set(map(id, dump.arrays))
        for position, value in dump.mutable_objects().items():
            if id(value) in self._places:
                links.append((position, *self._places[id(value)]))
            elif id(value) in shareable and (base := self._blocks.holding(value)) is not None:
                offset = arrays.address(value) - arrays.address(base)
                views.append(
                    (position, *self._places[id(base)], base.nbytes, offset, value.strides)
                )
        return {"links": links, "views": views}


def originals_of(
    group: dict[str, Any], copies: dict[int, Any], originals: Objects
) -> dict[int, Any]:
    """Return the notebook's object for each of a group's loaded objects that has one, by `id`."""

    def original_at(number: int, position: int) -> Any:
        return originals[number].get(position) if number < len(originals) else None

    found = {}
    for position, *place in group["links"]:
        if (original := original_at(*place)) is not None:
            found[id(copies[position])] = original
    updated = set(map(id, found.values()))
    blocks = arrays.Blocks(
        each for each in found.values() if arrays.can_share(each) and each.flags.forc
    )
    for position, number, base_position, size, offset, strides in group.get("views", ()):
        base, copy = original_at(number, base_position), copies[position]
        if base is None or base.nbytes != size:
            continue
        layout = (offset, copy.shape, copy.dtype, strides, copy.flags.writeable)
        view = arrays.same_view_of(base, layout)
        if view is None:
            continue
        is_updated = id(base) in updated or blocks.holding(view) is not None
        # Otherwise the notebook has changed the base since, and the view may not undo that.
        if is_updated or arrays.have_equal_bytes(view, copy):
            found[id(copy)] = view
    return found
