"""Calibration, validation and the other measurements, before a recording or during a pause."""

import contextlib
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.protocols import validation
from gazewave.protocols.photodiode_test import measure_display_latency
from gazewave.session.checks import check_validation
from gazewave.session.rig import Rig
from gazewave.session.status import SessionState
from gazewave.session.status_publisher import CommandHandlers
from gazewave.simulation.feed import DISPLAY_LATENCY_S
from gazewave.streams import lsl
from gazewave.study.backup.copying import update_backup
from gazewave.study.layout import Study


class Procedures:
    """Runs the procedures that the rig supports. They are shortened for a simulated participant."""

    def __init__(self, rig: Rig, study: Study) -> None:
        self._rig = rig
        self._publisher = rig.publisher
        self._study = study
        self._simulated = rig.publisher.status.simulated
        self.validation: validation.Validation | None = None
        self.light_delay_ms = (
            1000 * DISPLAY_LATENCY_S if self._simulated else study.settings.rig.light_delay_ms
        )
        # The PNG of every validation by file name, including those that were repeated.
        self.validation_images: dict[str, bytes] = {}
        self._is_cancelled = False
        availability = {
            "calibrate": "calibrate" in rig.get_supported_tasks("gaze"),
            "validate": "gaze" in rig.roles,
            "drift": "drift_check" in rig.get_supported_tasks("gaze"),
            "impedances": "impedances" in rig.get_supported_tasks("eeg"),
            "timing": "eeg" in rig.roles and rig.settings.photodiode_patch != "off",
        }
        self._publisher.update(
            procedures=[name for name, is_available in availability.items() if is_available]
        )
        self.handlers: CommandHandlers = {
            name: partial(self._run_procedure, name) for name in availability
        }

    def prepare(self) -> None:
        """Measure impedances, calibrate and validate, as far as the rig supports them."""
        available = self._publisher.status.procedures
        if "impedances" in available:
            self._run_procedure("impedances")
        if "calibrate" in available:
            self._run_procedure("calibrate")  # It ends with a validation.
        elif "validate" in available:
            self._run_procedure("validate")

    def require_available(self, name: str) -> None:
        """Raise `GazewaveError` unless the procedure `name` can run now."""
        if name not in self._publisher.status.procedures:
            hint = ", unless photodiode_patch is set and it has EEG" if name == "timing" else ""
            raise GazewaveError(f"This rig cannot do {name}{hint}.")
        if name == "timing" and self._rig.event_log.recording:
            raise GazewaveError("A recording keeps the delay with which it began.")

    def validate_between_trials(self) -> validation.Validation:
        """Run a validation that leaves the participant's window in front, and return its result."""
        self._run_procedure("validate", keep_window=True)
        assert self.validation is not None
        return self.validation

    def _run_procedure(self, name: str, _: str = "", keep_window: bool = False) -> None:
        """Run the procedure `name`. `_` is the unused text of the command that requested it."""
        self.require_available(name)
        status = self._publisher.status
        implementations: dict[str, Callable[[], str]] = {
            "calibrate": self._calibrate,
            "validate": self._validate,
            "drift": self._check_drift,
            "impedances": self._measure_impedances,
            "timing": self._measure_display_latency,
        }
        self._is_cancelled = False
        self._publisher.update(state=SessionState.CALIBRATING, procedure=name, message="")
        try:
            outcome = implementations[name]()
        finally:
            self._rig.processes.send_message("stimulus", "draw", target=None, text="")
            if not keep_window:
                # Uncover the GUI or terminal, which may be on the same screen.
                self._rig.processes.send_message("stimulus", "aside")
            self._publisher.update(state=status.state, procedure="", picture=None)
        self._rig.event_log.write_entry(name, outcome=outcome)
        self._publisher.update(message=outcome)

    def _run_task(self, process_name: str, **request: Any) -> Any:
        def cancel_task(_: str) -> None:
            self._is_cancelled = True

        # A tracker would wait indefinitely for keys from a stimulus window that has crashed.
        reply = self._rig.run_task(
            process_name,
            request,
            {"cancel": cancel_task},
            lambda: self._is_cancelled or not self._rig.processes.is_ready("stimulus"),
        )
        if "result" not in reply or self._is_cancelled:
            raise GazewaveError(reply.get("error", "It was cancelled."))
        return reply["result"]

    @contextlib.contextmanager
    def _mark_stream_pause(self, role: str) -> Iterator[None]:
        """Write a marker that the stream of `role` was interrupted on purpose, and since when."""
        since_s = lsl.now_s()
        try:
            yield
        finally:
            self._rig.event_log.write_event("rested", stream=role, since_s=since_s)

    def _show_instructions(self) -> None:
        self._run_task("stimulus", task="announce", for_s=0.1 if self._simulated else 3.0)

    def _run_tracker_task(self, task: str) -> dict[str, Any]:
        self._show_instructions()
        with self._mark_stream_pause("gaze"):
            return dict(self._run_task("gaze", task=task, unattended=self._simulated))

    def _calibrate(self) -> str:
        # Even a cancelled calibration may have changed the tracker's state.
        self.validation = None
        self._publisher.update(validation_picture=None)
        summary = self._run_tracker_task("calibrate")["summary"]
        self._publisher.update(procedure="validate")
        return f"{summary} {self._validate(skip_instructions=True)}"

    def _check_drift(self) -> str:
        return str(self._run_tracker_task("drift_check")["summary"])

    def _validate(self, skip_instructions: bool = False) -> str:
        if not skip_instructions:
            self._show_instructions()
        targets, target_s = (
            (validation.FIVE_TARGETS, 0.8) if self._simulated else (validation.NINE_TARGETS, 1.6)
        )
        result = self._run_task("stimulus", task="validate", targets=targets, target_s=target_s)
        self.validation = measurement = validation.Validation(**result)
        screen = self._publisher.status.screen
        limits = self._study.settings.limits
        assert screen is not None
        content = io.BytesIO()
        name = f"validation-{len(self.validation_images) + 1:02d}.png"
        image = validation.render_validation(
            measurement, screen, limits.accuracy_deg, self._simulated
        )
        image.save(content, "PNG")
        self.validation_images[name] = content.getvalue()
        recording = self._rig.event_log.recording
        path = (recording.directory if recording else self._rig.scratch_directory) / name
        write_atomically(path, self.validation_images[name])
        self._rig.event_log.write_entry("validation", picture=name, **measurement.model_dump())
        self._publisher.update(validation_picture=path)
        check = check_validation(measurement, limits)
        return f"Validation {'passed' if check.passed else 'failed'}. {check.text}"

    def _measure_impedances(self) -> str:
        with self._mark_stream_pause("eeg"):
            kohm = self._run_task("eeg", task="impedances")["kohm"]
        self._rig.event_log.write_entry("impedances_kohm", kohm=kohm)
        self._publisher.update(impedances_kohm=kohm)
        return "The impedances were measured."

    def _measure_display_latency(self) -> str:
        channel = self._rig.settings.photodiode_channel
        labels = [label.lower() for label in self._rig.headers["eeg"].labels]
        if channel.lower() not in labels:
            raise GazewaveError(
                f"The EEG stream has no channel {channel}. Set photodiode_channel to the one that "
                "the photodiode is plugged into."
            )
        inlet = lsl.Inlet(self._publisher.status.addresses["eeg"], buffer_s=60, direct=True)
        flips_s = self._run_task("stimulus", task="flash", count=8 if self._simulated else 30)
        values, time_s = inlet.pull_numbers()
        delay = measure_display_latency(flips_s, time_s, values[:, labels.index(channel.lower())])
        if self._simulated:
            return f"Simulated, and so not saved: {delay.text}"
        self._study.update_settings("rig", {"light_delay_ms": delay.delay_ms})
        update_backup(self._study.root)
        self.light_delay_ms = delay.delay_ms
        return f"{delay.text} It is saved with the rig."
