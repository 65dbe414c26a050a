"""Format counts, lists, numbers and tables for messages."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `rows` as lines with left-aligned columns, for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str], max_count: int | None = 8) -> str:
    """Return `items` as `a, b and c`, abbreviated to `max_count` entries unless that is None."""
    if max_count is not None and len(items) > max_count:
        items = [*items[: max_count - 1], f"{len(items) - max_count + 1} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def sanitize_for_terminal(text: str) -> str:
    """Replace control characters in `text`, which may come from a file, by spaces."""
    return "".join(
        character if character.isprintable() or character == "\n" else " " for character in text
    )


def format_number(value: float | None) -> str:
    """Return `value` with two decimals, or `n/a` if it is None."""
    return "n/a" if value is None else f"{value:.2f}"
