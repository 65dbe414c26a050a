"""Prefetch a study's scanpaths while the GUI is idle, so that pages open without delay."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from PySide6.QtCore import QObject, QTimer

from gazewave.core.errors import GazewaveError
from gazewave.study.derivatives.summary import get_scanpaths_path
from gazewave.study.layout import RecordingSource, Study
from gazewave.workflows.scanpath.datasets import read_scanpaths_cached


class Prefetcher(QObject):
    """Load one recording per event loop iteration. A thread would contend for the GIL."""

    def __init__(self, parent: QObject, is_busy: Callable[[], bool]) -> None:
        super().__init__(parent)
        self._is_busy = is_busy
        self._pending_sources: Iterator[RecordingSource] = iter(())
        self.timer = QTimer(self, interval=0)
        self.timer.timeout.connect(self._load_next_source)

    def start(self, study: Study) -> None:
        """Start prefetching the scanpaths of `study`."""
        self._study = study
        self._pending_sources = _iter_sources(study)
        self.timer.start()

    def _load_next_source(self) -> None:
        if self._is_busy() or (source := next(self._pending_sources, None)) is None:
            self.timer.stop()
            return
        # The page that needs an invalid file reports the error.
        with suppress(GazewaveError, OSError):
            read_scanpaths_cached(get_scanpaths_path(self._study, source))


def _iter_sources(study: Study) -> Iterator[RecordingSource]:
    """Yield the sources of `study` lazily, so that they are listed after the window is shown."""
    with suppress(GazewaveError, OSError):
        yield from study.list_sources()
