"""Group items by a key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    """Return `items` grouped by `key`, with groups and items in their original order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
