"""Run the job in DIRECTORY/job.json, and write its progress to DIRECTORY/step.json."""

import json
import os
import sys
import threading
from pathlib import Path


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main(job_directory: Path) -> None:
    """Run the job in `job_directory`, and write its result to `result.json` there."""

    def report_progress(done: int, total: int) -> None:
        (job_directory / "next.json").write_text(json.dumps([done, total]))
        (job_directory / "next.json").replace(job_directory / "step.json")

    threading.Thread(target=_exit_with_parent, daemon=True).start()
    job = json.loads((job_directory / "job.json").read_bytes())
    from . import segmenting, training

    handlers = {
        "train": training.train_network,
        "adopt": training.copy_pretrained_network,
        "segment": segmenting.run_segmentation,
    }
    (job_directory / "result.json").write_text(
        json.dumps(handlers[job["kind"]](job, report_progress))
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
