from gazewave import api
from gazewave.jobs.job import Job, JobState


def test_job_user_error_is_reported_as_message(tmp_path):
    job = Job(api.preprocess, {"study": str(tmp_path)}, tmp_path / "log")
    assert job.wait(60) is JobState.FAILED
    assert job.error.startswith(f"{tmp_path} is not a study")


def test_job_cancelled_leaves_no_partial_files(tmp_path):
    job = Job(api.make_demo, {"folder": str(tmp_path / "demo")}, tmp_path / "log")
    job.cancel()
    assert job.wait(60) is JobState.CANCELLED
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_job_does_not_import_from_working_directory(study, monkeypatch):
    (study.root / "numpy.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(study.root)
    job = Job(api.preprocess, {"study": "."}, study.get_log_path("jobs"))
    assert (job.wait(60), job.result) == (JobState.DONE, [])
