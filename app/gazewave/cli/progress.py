"""Show progress on standard error: a bar in a terminal, and periodic lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gazewave.core.progress import Progress, Step

_FIRST_LINE_DELAY_S = 1.0
_LINE_INTERVAL_S = 5.0


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a progress callback that writes to standard error."""
    if not sys.stderr.isatty():
        yield _ProgressLinePrinter()
        return
    from tqdm import tqdm

    with tqdm(total=1, bar_format="{percentage:3.0f}%|{bar:24}| {desc}", leave=False) as bar:

        def update_bar(step: Step) -> None:
            bar.n = step.done / step.total
            bar.set_description_str(step.text)

        yield update_bar


class _ProgressLinePrinter:
    """Prints nothing for the first second, so that an early error is the only output."""

    def __init__(self) -> None:
        self._next_line_s = time.monotonic() + _FIRST_LINE_DELAY_S
        self._last_text = ""

    def __call__(self, step: Step) -> None:
        if time.monotonic() >= self._next_line_s and step.text != self._last_text:
            print(step.text, file=sys.stderr, flush=True)
            self._next_line_s = time.monotonic() + _LINE_INTERVAL_S
            self._last_text = step.text
