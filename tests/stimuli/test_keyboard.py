import subprocess
import sys

# In a child process, since PsychoPy must not be imported beside Qt.
WINDOWS_SCRIPT = """
import sys
from unittest import mock
from gazewave.stimuli import keyboard
with mock.patch.object(keyboard, "hid") as hid, mock.patch.object(sys, "platform", "win32"):
    hid.get_keyboard_indices.return_value = [3, 4], [], []
    keyboard.Keyboard()
print(hid.Keyboard.call_args_list)
"""


def test_keyboard_on_windows_opens_only_default_device():
    output = subprocess.check_output([sys.executable, "-c", WINDOWS_SCRIPT], text=True)
    assert output.splitlines()[-1] == "[call(None)]"
