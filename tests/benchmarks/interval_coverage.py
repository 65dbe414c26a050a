"""Measure the coverage of the scores' confidence intervals, for docs/reference/evaluation.md.

python tests/benchmarks/interval_coverage.py [STUDY_COUNT]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from simulated_scores import measure_coverage

if __name__ == "__main__":
    study_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for participant_count in (3, 5, 10):
        coverage = measure_coverage(participant_count, study_count, slide_count=8, seed=1)
        print(participant_count, *(f"{name} {value:.1%}" for name, value in coverage.items()))
