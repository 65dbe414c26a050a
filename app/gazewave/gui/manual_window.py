"""An offline viewer for the manual, since lab computers often have no network."""

import re
from pathlib import Path

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QImage, QShowEvent, QTextDocument
from PySide6.QtWidgets import QDialog, QTextBrowser, QWidget

from gazewave.gui.layouts import STRETCH, make_column, make_row
from gazewave.gui.page import MARGINS_PX
from gazewave.gui.widgets import make_button

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# An installed package includes the manual. In a checkout it is in the repository root.
MANUAL_DIRECTORY = (
    _PACKAGE_DIRECTORY / "manual"
    if (_PACKAGE_DIRECTORY / "manual").is_dir()
    else _PACKAGE_DIRECTORY.parents[1]
)
_MAX_IMAGE_WIDTH_PX = 760


class ManualWindow(QDialog):
    """A non-modal window that shows one page of the manual."""

    def __init__(self, parent: QWidget, page: str) -> None:
        super().__init__(parent)
        self.setWindowTitle("gazewave manual")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(880, min(900, self.screen().availableSize().height() - 60))
        self.browser = _MarkdownBrowser()
        back_button = make_button("Back", self.browser.backward)
        self.browser.backwardAvailable.connect(back_button.setEnabled)
        contents_button = make_button(
            "Contents", lambda: self.browser.open_page("README.md#manual")
        )
        layout = make_column(
            self.browser,
            make_row(back_button, contents_button, STRETCH, make_button("Close", self.close)),
        )
        layout.setContentsMargins(*MARGINS_PX)
        self.setLayout(layout)
        self._start_page = page
        back_button.setEnabled(False)

    def showEvent(self, event: QShowEvent) -> None:
        """Load the start page at the first show."""
        # A heading's position is known only after the browser has its final width.
        if self.browser.source().isEmpty():
            self.browser.open_page(self._start_page)


class _MarkdownBrowser(QTextBrowser):
    """A Markdown viewer that scales images and supports links to headings."""

    def __init__(self) -> None:
        super().__init__(openExternalLinks=True)
        self.setAccessibleName("Manual")
        self.document().setDocumentMargin(16)
        self.sourceChanged.connect(self._scroll_to_heading)

    def open_page(self, page: str) -> None:
        """Show `page`, a path relative to the manual's root with an optional #fragment."""
        self.setSource(QUrl.fromLocalFile(f"{MANUAL_DIRECTORY}/").resolved(QUrl(page)))

    def loadResource(self, kind: int, name: QUrl | str) -> object:
        """Load a resource, and scale an image down to `_MAX_IMAGE_WIDTH_PX`."""
        resource = super().loadResource(kind, name)
        if kind != QTextDocument.ResourceType.ImageResource.value or not resource:
            return resource
        image = QImage.fromData(resource)
        pixel_ratio = self.devicePixelRatio()
        width_px = round(pixel_ratio * min(image.width(), _MAX_IMAGE_WIDTH_PX))
        image = image.scaledToWidth(width_px, Qt.TransformationMode.SmoothTransformation)
        image.setDevicePixelRatio(pixel_ratio)
        return image

    def _scroll_to_heading(self, url: QUrl) -> None:
        """Scroll to the heading in the fragment of `url`. Qt creates no anchors for Markdown."""
        block = self.document().begin()
        while url.hasFragment() and block.isValid():
            anchor = re.sub(r"[^\w -]", "", block.text().lower()).replace(" ", "-")
            if block.blockFormat().headingLevel() and anchor == url.fragment():
                top_px = self.document().documentLayout().blockBoundingRect(block).top()
                self.verticalScrollBar().setValue(round(top_px))
                return
            block = block.next()
