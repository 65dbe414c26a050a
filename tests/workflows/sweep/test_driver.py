import csv
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from gazewave import api
from gazewave.cli.main import main
from gazewave.core.progress import ignore_progress
from gazewave.jobs.slurm import _RequeueableCall
from gazewave.models.atari.run import AtariRun
from gazewave.models.run_directory import ScanpathRun, TrainingRunDirectory
from gazewave.workflows import diagnostics
from gazewave.workflows.sweep.grid import read_grid
from gazewave.workflows.sweep.job import run_sweep_job
from gazewave.workflows.sweep.plan import SweepPlanner
from one_node_slurm import find_job_process, run_command, run_one_node_slurm, wait_until
from synthetic_scanpaths import make_entries, write_json_file

POLICY_SETTINGS_TOML = """
epochs = 1
epoch_frames = 50
width = 2
rollouts = 0
predictor_epochs = 1
"""


@pytest.fixture
def study(tmp_path):
    root = tmp_path / "l'étude $one 100%j"
    api.import_files(
        root, [write_json_file(tmp_path / "people.json", make_entries(participant_count=4))]
    )
    return api.open_study(root)


@pytest.fixture(scope="module")
def atari_study(tmp_path_factory):
    study = api.new_study(tmp_path_factory.mktemp("swept") / "study")
    api.demonstrate(study.root, "breakout", {"games": 3, "frames": 60})
    return study


@pytest.fixture
def write_grid(tmp_path):
    def write_grid(text):
        (tmp_path / "my grid.toml").write_text(text)
        return tmp_path / "my grid.toml"

    return write_grid


def plan_entries(study, path):
    return SweepPlanner(study, ignore_progress).plan_entries(read_grid(path).points)


def list_run_names(study, path):
    return [row["run"] for row in api.sweep(study.root, path, dry_run=True)["rows"]]


def read_modification_times(study):
    return {path: path.stat().st_mtime_ns for path in study.training_directory.glob("*/*.json")}


def test_sweep_folds_hold_out_each_participant_and_trial_once(study, atari_study, write_grid):
    sweep_entries = plan_entries(study, write_grid('model = "markov"\nfolds = 3'))
    assert sorted(name for entry in sweep_entries for name in entry.record.left_out) == [
        "1",
        "2",
        "3",
        "4",
    ]
    sweep_entries = plan_entries(atari_study, write_grid('model = "bc"\nfolds = 3\ngames = "all"'))
    held_out_trials = [segment.play for entry in sweep_entries for segment in entry.record.left_out]
    assert len(held_out_trials) == 3 and set(held_out_trials) == set(sweep_entries[0].record.trials)
    assert all(
        not set(entry.record.training) & set(entry.record.left_out) for entry in sweep_entries
    )


def test_sweep_run_name_depends_only_on_training_inputs(study, write_grid, tmp_path):
    default_names = list_run_names(study, write_grid('model = "scanpath"'))
    assert default_names == list_run_names(
        study, write_grid('model = "Scanpath"\nepochs = ["15", 15]\ndata = "imported"')
    )
    moved = api.open_study(shutil.copytree(study.root, tmp_path / "moved"))
    larger_grid = write_grid(
        'model = "scanpath"\nseeds = 2\nrate = [0.01, 0.011]\nleave_out = [[], [1], [2]]'
    )
    assert len(set(list_run_names(moved, larger_grid))) == 12 and default_names[
        0
    ] in list_run_names(moved, larger_grid)
    api.withdraw(moved.root, "4")
    assert not set(list_run_names(moved, larger_grid)) & set(list_run_names(study, larger_grid))
    assert not any(study.training_directory.iterdir()) and not study.sweeps_directory.exists()


def test_sweep_irrelevant_setting_adds_no_runs(atari_study, write_grid):
    path = write_grid('model = "bc"\ngaze = ["none", "cgl"]\ngaze_weight = [0.1, 2]')
    rows = api.sweep(atari_study.root, path, dry_run=True)["rows"]
    combinations = [(row["gaze"], row["gaze_weight"]) for row in rows]
    assert combinations == [("none", None), ("cgl", 0.1), ("cgl", 2)]
    assert rows[0]["run"] == list_run_names(atari_study, write_grid('model = "bc"'))[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('models = ["markov", "scanpath"]\nwidth = [8, 1]', "scanpath with width=1: width is 1"),
        ('model = "markov"\nfolds = 5', "fills only 4 folds"),
        ('models = ["markov", "bc"]', "bc: .* no Atari play"),
        ('model = "markov"\nleave_out = [[1], [9]]', "leave_out names '9'"),
    ],
)
def test_sweep_one_invalid_point_starts_nothing(study, write_grid, text, cause):
    with pytest.raises(api.GazewaveError, match=f"my grid.toml: .*{cause}"):
        api.sweep(study.root, write_grid(text))
    assert not any(study.training_directory.iterdir()) and not study.sweeps_directory.exists()


def test_sweep_without_slurm_reports_error(study, write_grid, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert (
        main(["sweep", str(study.root), str(write_grid('model = "markov"')), "--on", "slurm"]) == 2
    )
    assert "has no Slurm" in capsys.readouterr().err


def test_sweep_policies_share_predictor_and_survive_other_failure(
    atari_study, write_grid, tmp_path, capsys
):
    study = api.open_study(shutil.copytree(atari_study.root, tmp_path / "study"))
    path = write_grid(
        POLICY_SETTINGS_TOML + '[[grid]]\nmodel = "trex"\nsnippet = 1000\n'
        '[[grid]]\nmodel = "bc"\ngaze = "gmd"\n[[grid]]\nmodel = "agil"'
    )
    assert main(["sweep", str(study.root), str(path), "--workers", "1", "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    failed, dropout, agil, predictor = result["rows"]
    assert result["states"] == {"failed": 1, "finished": 3} and failed["error"] in result["text"]
    assert predictor["serves_policies"] and "SIMULATED" in result["text"]
    predictor_run, agil_run = (
        AtariRun(study.training_directory / row["run"]) for row in (predictor, agil)
    )
    for row in (dropout, agil):
        # The log contains each epoch's duration, so only a copy has an equal log.
        assert (
            AtariRun(study.training_directory / row["run"]).predictor.read_log()
            == predictor_run.read_log()
        )

    settings = {
        name: int(value)
        for name, value in (line.split(" = ") for line in POLICY_SETTINGS_TOML.split("\n")[1:-1])
    }
    api.train(study.root, "agil", tmp_path / "alone", 0, settings)
    assert (
        TrainingRunDirectory(tmp_path / "alone").checkpoint_file.read_bytes()
        == agil_run.checkpoint_file.read_bytes()
    )
    with Path(result["table"]).open() as file:
        lines = list(csv.DictReader(file, delimiter="\t"))
    assert float(lines[2]["accuracy"]) == pytest.approx(
        agil_run.read_scores()["training"]["accuracy"], 1e-4
    )
    assert lines[2]["scored_on"] == "what it was trained on"

    before = read_modification_times(study)
    assert api.sweep(study.root, write_grid(POLICY_SETTINGS_TOML + 'model = "agil"'))["states"] == {
        "finished": 2
    }
    assert read_modification_times(study) == before
    player = predictor_run.record.trials[0].participant
    used_paths = {use.path for use in api.plan_withdrawal(study.root, player).dependent_outputs}
    assert {agil_run.directory, predictor_run.directory, Path(result["table"])} <= used_paths


def test_slurm_call_repeatedly_stopped_without_progress_fails():
    epochs = [0]
    call = _RequeueableCall(lambda: None, lambda: epochs[0], {})
    for new_epoch_count in (0, 0, 1, 0, 0):
        call()
        epochs[0] += new_epoch_count
        assert call.checkpoint().function is call
    call()
    with pytest.raises(api.GazewaveError, match="Raise time_min"):
        call.checkpoint()


def test_sweep_job_skips_locked_run_and_rejects_foreign_run(study, write_grid):
    path = write_grid('model = "density"\nseeds = 3')
    first, second, third = (entry.job for entry in plan_entries(study, path))
    with FileLock(first.lock_file):
        assert not run_sweep_job(first.to_json())
        assert api.sweep(study.root, path, dry_run=True)["states"] == {"training": 1, "new": 2}
    assert not first.has_started
    assert run_sweep_job(first.to_json())
    shutil.copytree(first.run.directory, second.run.directory)
    rows = api.sweep(study.root, path, dry_run=True)["rows"]
    assert rows[0]["gain_bits"] == first.run.read_scores()["training"]["gain_bits"]
    assert "contains a different run" in rows[1]["error"] and "gain_bits" not in rows[1]

    api.withdraw(study.root, "4")
    assert run_sweep_job(third.to_json())
    assert "data has changed" in third.error and not third.has_started


def test_sweep_on_slurm_with_cancel_and_timeout_matches_local(
    study, write_grid, tmp_path, monkeypatch, capsys
):
    epochs = 6
    path = write_grid(f'model = "scanpath"\nfolds = 2\nepochs = {epochs}\nwidth = 4\nmembers = 1')
    local_root = shutil.copytree(study.root, tmp_path / "here")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "my données"))
    monkeypatch.chdir(study.root)
    (study.root / "submitit.py").write_text("raise SystemExit('The study was imported from.')")
    runs = [ScanpathRun(study.training_directory / name) for name in list_run_names(study, path)]

    def suspend_after_checkpoint(run):
        """Return the run's job id and process, which is suspended so that it cannot finish."""
        wait_until((run.directory / "run.json").exists)
        jobs = dict(
            line.split() for line in run_command("squeue", "--me", "-h", "-o", "%j %i").splitlines()
        )
        job = next(job for name, job in jobs.items() if name.endswith(run.directory.name[-12:]))
        process = wait_until(lambda: find_job_process(job))
        wait_until(run.checkpoint_file.exists, interval_s=0.01)
        process.suspend()
        return job, process

    def cancel_job(run):
        job, process = suspend_after_checkpoint(run)
        run_command("scancel", job)
        # Slurm also kills it, but only after a second.
        process.kill()

    def count_submitted_jobs():
        return len(run_command("squeue", "--me", "-h", "--states=all").splitlines())

    with run_one_node_slurm(), ThreadPoolExecutor() as threads:
        assert (
            diagnostics._check_slurm().text.startswith("ok")
            and "main" in diagnostics._check_slurm().detail
        )
        run_command("scontrol", "update", "PartitionName=main", "State=DOWN")
        concurrent_sweeps = [
            threads.submit(api.sweep, study.root, path, "slurm", wait=False) for _ in "ab"
        ]
        assert [future.result()["states"] for future in concurrent_sweeps] == [{"queued": 2}] * 2
        assert count_submitted_jobs() == 2
        # Another user's job with the same name is neither polled nor cancelled.
        job_name = run_command("squeue", "-h", "-o", "%j").split()[0]
        options = ("--uid=nobody", "--hold", "--chdir=/", f"--job-name={job_name}", "--wrap=true")
        run_command("sbatch", *options)
        assert api.cancel_sweep(study.root, path) == 2
        (tmp_path / "other.toml").write_text('model = "markov"\n[slurm]\npartition = "a&b"')
        with pytest.raises(api.GazewaveError, match=r"refused.*invalid partition specified: a&b"):
            api.sweep(study.root, tmp_path / "other.toml", "slurm")
        assert not (study.sweeps_directory / "other.tsv").exists() and not capsys.readouterr().err

        command = ["sweep", str(study.root), str(path), "--on", "slurm"]
        monitoring_sweep = threads.submit(main, command)
        cancelled = threads.submit(cancel_job, runs[0])
        run_command("scontrol", "update", "PartitionName=main", "State=UP")
        timed_out_job, process = suspend_after_checkpoint(runs[1])
        # Slurm sends this signal before a time limit.
        process.send_signal(signal.SIGUSR2)
        process.resume()
        wait_until(lambda: "Restarts=1" in run_command("scontrol", "show", "job", timed_out_job))
        cancelled.result()
        assert monitoring_sweep.result() == 1
        assert "1 finished, 1 stopped" in capsys.readouterr().out
        first_log_rows = runs[0].read_log()[:1]
        assert len(runs[0].read_log()) < epochs
        assert main(command) == 0
        assert count_submitted_jobs() == 5 and runs[0].read_log()[:1] == first_log_rows

    local = api.sweep(local_root, path, workers=1)
    assert local["states"] == {"finished": 2} and local["rows"][0]["gain_bits"]
    assert Path(local["table"]).read_text() == (study.sweeps_directory / "my grid.tsv").read_text()
    for run in runs:
        local_run = ScanpathRun(local_root / "training" / run.directory.name)
        assert run.checkpoint_file.read_bytes() == local_run.checkpoint_file.read_bytes()
    assert not [*tmp_path.rglob("*.pkl")]
