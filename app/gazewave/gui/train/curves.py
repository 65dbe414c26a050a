"""The learning curves of a scanpath run."""

from typing import Any

import numpy as np
from PySide6.QtWidgets import QGridLayout, QWidget

from gazewave.gui.plots import add_line, make_plot
from gazewave.gui.theme import HUMAN_COLOUR, MODEL_COLOUR, get_foreground_colour


class TrainCurves(QWidget):
    """The plots for IRL and likelihood training, and the target fixation probability (TFP)."""

    def __init__(self) -> None:
        super().__init__()
        mismatch_plot = make_plot("Epoch", "Mismatch (0 is best)")
        mismatch_plot.setTitle("Probability mismatch", color=get_foreground_colour(), size="9pt")
        discriminator_plot = make_plot("Epoch", "Discriminator loss (nats)")
        reward_plot = make_plot("Epoch", "Reward, log σ(D) (nats)")
        gain_plot = make_plot("Epoch", "Bits per fixation")
        gain_plot.setTitle(
            "Information gain (up to 200 trials)", color=get_foreground_colour(), size="9pt"
        )
        loss_plot = make_plot("Epoch", "Loss (nats per fixation)")
        for plot_widget in (gain_plot, loss_plot):
            plot_widget.addLegend(
                offset=(-8, -8) if plot_widget is gain_plot else (-8, 4),
                labelTextColor=get_foreground_colour(),
                colCount=2,
            )
        self._tfp_plot = make_plot("Fixations after the first", "Target fixation probability")
        mismatch_plot.addLegend(offset=(-8, 4), labelTextColor=get_foreground_colour(), colCount=2)
        self._tfp_plot.addLegend(offset=(8, 4), labelTextColor=get_foreground_colour())
        self._tfp_plot.setRange(xRange=(0, 6), yRange=(0, 1))
        self._tfp_plot.getAxis("bottom").setTickSpacing(1, 1)
        self.lines = {
            "training_mismatch": add_line(mismatch_plot, get_foreground_colour(), "training"),
            "left_out_mismatch": add_line(mismatch_plot, MODEL_COLOUR, "held out", dashed=True),
            "discriminator_loss": add_line(discriminator_plot, get_foreground_colour()),
            "reward": add_line(reward_plot, get_foreground_colour()),
            "training_gain_bits": add_line(gain_plot, get_foreground_colour(), "training"),
            "left_out_gain_bits": add_line(gain_plot, MODEL_COLOUR, "held out", dashed=True),
            "duration_loss": add_line(loss_plot, get_foreground_colour(), "duration"),
            "stop_loss": add_line(loss_plot, HUMAN_COLOUR, "stopping", dashed=True),
        }
        self._tfp_lines = {
            "human_tfp": add_line(
                self._tfp_plot,
                HUMAN_COLOUR,
                "human",
                symbol="o",
                symbolSize=8,
                symbolBrush=HUMAN_COLOUR,
            ),
            "tfp": add_line(
                self._tfp_plot,
                MODEL_COLOUR,
                "model",
                dashed=True,
                symbol="s",
                symbolSize=8,
                symbolBrush=MODEL_COLOUR,
            ),
        }
        self._irl_plots = (discriminator_plot, reward_plot)
        self._likelihood_plots = (gain_plot, loss_plot)
        self._target_plots = (mismatch_plot, self._tfp_plot)
        self._epoch_plots = (*self._irl_plots, *self._likelihood_plots, mismatch_plot)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        for row_index, plots in enumerate(
            (self._likelihood_plots, self._target_plots, self._irl_plots)
        ):
            for column_index, plot_widget in enumerate(plots):
                grid.addWidget(plot_widget, row_index, column_index)

    def draw(
        self, log: list[dict[str, Any]], epoch_count: int, scores: dict[str, Any], is_irl: bool
    ) -> None:
        """Plot `log` on an axis of `epoch_count` epochs, and the TFP curves of the final `scores`.

        `is_irl` selects the discriminator and reward plots instead of the likelihood plots.
        """
        has_targets = not log or "training_mismatch" in log[0]
        for plots, is_visible in (
            (self._irl_plots, is_irl),
            (self._likelihood_plots, not is_irl),
            (self._target_plots, has_targets),
        ):
            for plot_widget in plots:
                plot_widget.setVisible(is_visible)
        for name, line in self.lines.items():
            values = np.array([row.get(name) for row in log], dtype=float)
            is_finite = np.isfinite(values)
            line.setData(np.array([row["epoch"] for row in log])[is_finite], values[is_finite])
        for plot_widget in self._epoch_plots:
            plot_widget.setXRange(0, epoch_count, padding=0.01)
        split_name = "left_out" if "left_out" in scores else "training"
        tfp_title = "Held-out trials" if split_name == "left_out" else "Training trials"
        self._tfp_plot.setTitle(
            tfp_title if scores else "Available when the run finishes",
            color=get_foreground_colour(),
            size="9pt",
        )
        for name, line in self._tfp_lines.items():
            line.setData(scores.get(split_name, {}).get(name) or [])
