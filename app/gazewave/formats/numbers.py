"""Parse numbers that were written with a decimal point or, in other locales, a decimal comma."""

import math


def parse_decimal(text: str) -> float:
    """Return `text` as a float, or raise `ValueError`. Thousands separators are not supported."""
    return float(text.replace(",", "."))


def parse_finite_decimal(text: str) -> float | None:
    """Return `text` as a float, or None if it is not a finite number."""
    try:
        number = parse_decimal(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
