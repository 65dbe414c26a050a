"""Send real key presses to a game, and verify recorded gameplay against ale-py directly."""

import csv
import io
import json
import subprocess
from pathlib import Path

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from PIL import Image

from gazewave import api


def send_input(commands):
    """Move the pointer over the stimulus window, and run the xdotool `commands`."""
    subprocess.run(["xdotool", "mousemove", "1000", "600", *commands.split()], check=True)


def configure_fake_eyelink(study, host_directory):
    """Select the EyeLink in `study`, and return the environment that loads the fake SDK."""
    rig = {"gaze": "eyelink", "eyelink_host": "127.0.0.1", "eeg": "none"}
    api.change_settings(study.root, "rig", rig)
    sdk_directory = Path(__file__).with_name("sdk")
    return {"PYTHONPATH": str(sdk_directory), "STAND_IN_HOST_FOLDER": str(host_directory)}


def read_frame_rows(start_file):
    """Return the per-frame rows of the gameplay segment that `start_file` describes."""
    with start_file.with_suffix(".tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        return [{name: json.loads(cell) for name, cell in row.items()} for row in rows]


def assert_reproduced(start_files):
    """Assert that replaying the actions reproduces every frame and reward, and return the rows.

    One emulator plays all `start_files` in order, so each must start where the previous one ended.
    """
    start = json.loads(start_files[0].read_text())
    emulator, rows = _start_emulator(start), []
    for letter in start["saved"]["actions"]:
        emulator.act(ord(letter) - ord("a"))
    for path in start_files:
        frame_bytes, start_offset = path.with_suffix(".pngs").read_bytes(), 0
        for row in read_frame_rows(path):
            recorded_frame = np.asarray(
                Image.open(io.BytesIO(frame_bytes[start_offset : row["png_end"]]))
            )
            assert np.array_equal(recorded_frame, emulator.getScreenRGB()), (path, len(rows))
            assert emulator.act(row["action"]) == row["reward"]
            assert emulator.game_over() == row["game_over"]
            emulator = _start_emulator(start) if row["game_over"] else emulator
            start_offset = row["png_end"]
            rows.append(row)
    return rows


def _start_emulator(start):
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulator = ALEInterface()
    emulator.setInt("random_seed", start["saved"]["seed"])
    emulator.setFloat("repeat_action_probability", 0.0)
    emulator.setBool("color_averaging", start["averaged"])
    emulator.loadROM(str(roms.get_rom_path(start["saved"]["game"])))
    return emulator
