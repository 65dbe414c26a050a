"""Print the screens as JSON for `gazewave doctor`.

This runs in a separate process, because Qt aborts if it cannot connect to a display.
"""

import json

from PySide6.QtGui import QGuiApplication, QScreen


def _describe_screen(screen: QScreen) -> str:
    size = screen.size() * screen.devicePixelRatio()
    return f"{size.width()}×{size.height()} px at a nominal {screen.refreshRate():.0f} Hz"


if __name__ == "__main__":
    application = QGuiApplication(["gazewave"])
    print(json.dumps(", ".join(map(_describe_screen, application.screens()))))
