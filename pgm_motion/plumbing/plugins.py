"""Named things that other packages can add to: kinds of model, recipes and file formats."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from pgm_motion.errors import InputError

Item = TypeVar("Item")


class Registry(Mapping[str, Item]):
    """Ours, then those of the entry point `group`, then those that were registered. Each is imported when first used.

    `built_in` gives each of our own as `module:attribute`.
    """

    def __init__(self, group: str, built_in: Mapping[str, str]) -> None:
        self.group = group
        self.built_in = built_in
        self._registered: dict[str, Item] = {}

    def register(self, name: str, item: Item) -> None:
        """Add one for as long as this program runs. An entry point does the same for every program and command."""
        if name in self.built_in:
            raise InputError(f"the name {name!r} is taken by one of pgm_motion's own")
        self._registered[name] = item

    def __getitem__(self, name: str) -> Item:
        if name in self._registered:
            return self._registered[name]
        return self._entry_points[name].load()

    def __contains__(self, name: object) -> bool:
        return name in self._registered or name in self._entry_points

    def __iter__(self) -> Iterator[str]:
        return iter(self._entry_points | self._registered)

    def __len__(self) -> int:
        return len(list(iter(self)))

    @cached_property
    def _entry_points(self) -> dict[str, EntryPoint]:
        ours = {name: EntryPoint(name, target, self.group) for name, target in self.built_in.items()}
        return ours | {point.name: point for point in entry_points(group=self.group) if point.name not in ours}
