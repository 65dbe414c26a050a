"""The Qt GUI. Its widgets display state and send commands; the state is kept in non-Qt layers."""

import os

# PsychoPy also installs PyQt6, and loading two Qt bindings crashes the process.
os.environ["PYQTGRAPH_QT_LIB"] = "PySide6"
os.environ["QT_API"] = "pyside6"
