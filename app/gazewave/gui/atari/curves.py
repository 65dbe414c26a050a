"""The learning curves of an Atari run, with one plot per metric of each training stage."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QSizePolicy, QWidget

from gazewave.gui.layouts import make_grid
from gazewave.gui.plots import add_line, make_plot
from gazewave.gui.theme import MODEL_COLOUR, get_foreground_colour
from gazewave.models.atari.run import AtariRecord
from gazewave.models.atari.settings import BcoSettings, PolicySettings, TrexSettings

EpochLog = list[dict[str, Any]]

_MAX_TICK_COUNT = 5


class ChartSpec(NamedTuple):
    """The metric, the titles and the epoch range of one plot."""

    # The metric's key in the log, either as it is or after `training_` and `left_out_`.
    key: str
    title: str
    unit: str
    # The epochs of its training stage, numbered as in the log.
    epochs: range
    is_from_predictor: bool = False


def list_charts(record: AtariRecord, predictor_epoch_count: int) -> list[ChartSpec]:
    """Return the charts for the run `record`. `predictor_epoch_count` is 0 without a predictor."""
    settings = record.settings
    inverse_epoch_count = settings.inverse_epochs if isinstance(settings, BcoSettings) else 0
    main_epochs = range(inverse_epoch_count + 1, inverse_epoch_count + settings.epochs + 1)
    if not isinstance(settings, PolicySettings):
        return [
            ChartSpec("loss", "Loss", "KL (nats)", main_epochs),
            ChartSpec("nss", "Predicted gaze: NSS", "Standard deviations", main_epochs),
            ChartSpec("kl", "Predicted gaze: KL (0 is best)", "nats", main_epochs),
            ChartSpec("auc", "Predicted gaze: AUC", "AUC (0.5 is chance level)", main_epochs),
        ]
    predictor_range = range(1, predictor_epoch_count + 1)
    charts: list[ChartSpec] = []
    if predictor_range:
        charts.append(
            ChartSpec(
                "nss",
                "Gaze predictor: NSS",
                "Standard deviations",
                predictor_range,
                is_from_predictor=True,
            )
        )
    if inverse_range := range(1, inverse_epoch_count + 1):
        charts += [
            ChartSpec("inverse_loss", "Inverse model: loss", "nats per frame", inverse_range),
            ChartSpec("inverse_accuracy", "Inverse model: accuracy", "% of frames", inverse_range),
        ]
    if isinstance(settings, TrexSettings):
        ppo_range = range(main_epochs.stop, settings.total_epoch_count + 1)
        charts += [
            ChartSpec("task_loss", "Ranking loss", "nats per pair", main_epochs),
            ChartSpec("rank_correlation", "Rank correlation", "Spearman's rho", main_epochs),
        ]
        final_charts = [
            ChartSpec("learnt_reward", "PPO: learned reward", "Per step, from 0 to 1", ppo_range),
            ChartSpec("score", "PPO: score", "Points per game", ppo_range),
        ]
    else:
        charts += [
            ChartSpec("task_loss", "Action loss", "nats per frame", main_epochs),
            ChartSpec("accuracy", "Action accuracy", "% of frames", main_epochs),
        ]
        final_charts = [
            ChartSpec("log_likelihood", "Log-likelihood", "nats per frame", main_epochs)
        ]
    charts.append(ChartSpec("activation_nss", "Activation NSS", "Standard deviations", main_epochs))
    if settings.gaze not in ("none", "gmd"):
        unit = "Mean squared error" if settings.gaze == "gabril" else "nats per frame"
        charts.append(ChartSpec("gaze_loss", f"Gaze loss ({settings.gaze})", unit, main_epochs))
    return charts + final_charts


class AtariCurves(QWidget):
    """A grid of learning curves. `lines` maps (chart, log key) to a plotted line."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[tuple[ChartSpec, str], Any] = {}
        self._charts: list[ChartSpec] = []
        self._plots: list[pg.PlotWidget] = []
        self._grid = make_grid()
        self.setLayout(self._grid)

    def draw(
        self,
        record: AtariRecord,
        log: EpochLog,
        predictor_epoch_count: int,
        predictor_log: EpochLog,
    ) -> None:
        """Plot the `log` of the run `record`, and the `predictor_log` of its gaze predictor."""
        if (charts := list_charts(record, predictor_epoch_count)) != self._charts:
            self._arrange_plots(charts)
        for (chart, key), line in self.lines.items():
            rows = predictor_log if chart.is_from_predictor else log
            rows = [row for row in rows if key in row and row["epoch"] in chart.epochs]
            values = np.array([row[key] for row in rows], float)
            scale = 100 if chart.unit.startswith("%") else 1
            line.setData([row["epoch"] for row in rows], scale * values)
        for plot_widget in self._plots:
            # An empty plot would keep the tick values of its previous contents.
            has_points = any(line.xData is not None for line in plot_widget.listDataItems())
            plot_widget.getAxis("left").setStyle(showValues=has_points)

    def _arrange_plots(self, charts: list[ChartSpec]) -> None:
        # Plots are slow to create, so they are reused.
        self._plots += [self._create_plot() for _ in charts[len(self._plots) :]]
        self._charts = charts
        self.lines = {}
        for plot_widget in self._plots:
            plot_widget.clear()
            plot_widget.hide()
            self._grid.removeWidget(plot_widget)
        # Two rows, unless that would need more than four columns.
        column_count = min(4, max(2, math.ceil(len(charts) / 2)))
        for index, (chart, plot_widget) in enumerate(zip(charts, self._plots, strict=False)):
            plot_widget.setTitle(chart.title, color=get_foreground_colour(), size="9pt")
            plot_widget.getAxis("left").setLabel(chart.unit, color=get_foreground_colour())
            plot_widget.setXRange(chart.epochs.start - 0.5, chart.epochs.stop - 0.5, padding=0)
            ticks = chart.epochs[:: math.ceil(len(chart.epochs) / _MAX_TICK_COUNT)]
            plot_widget.getAxis("bottom").setTicks([[(epoch, str(epoch)) for epoch in ticks]])
            has_one_series = chart.key.endswith("loss") or chart.key in ("learnt_reward", "score")
            series = (
                (("", get_foreground_colour(), "o"),)
                if has_one_series
                else (("training_", get_foreground_colour(), "o"), ("left_out_", MODEL_COLOUR, "s"))
            )
            for prefix, colour, symbol in series:
                symbol_options: dict[str, Any] = {
                    "symbol": symbol,
                    "symbolSize": 5,
                    "symbolBrush": colour,
                    "symbolPen": None,
                }
                self.lines[chart, prefix + chart.key] = add_line(
                    plot_widget, colour, dashed=prefix == "left_out_", **symbol_options
                )
            self._grid.addWidget(plot_widget, *divmod(index, column_count))
            plot_widget.show()

    @staticmethod
    def _create_plot() -> pg.PlotWidget:
        plot_widget = make_plot("Epoch")
        plot_widget.plotItem.setContentsMargins(4, 2, 10, 2)
        plot_widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        return plot_widget
