"""An exporter is one module and one entry in `EXPORTERS`."""

import textwrap

import pytest

from gazewave import api
from gazewave.cli.main import main
from gazewave.workflows.export.registry import EXPORTERS, ConsentPolicy, ExportSpec

EXPORTER_SOURCE = """
    from gazewave.core.files import write_atomically
    from gazewave.workflows.export.request import ExportOutput, ExportRequest
    from gazewave.workflows.export.selection import select_export_data


    def export_labels(request: ExportRequest) -> ExportOutput:
        selection = select_export_data(request)
        results = selection.filter_results(request.simulated)
        write_atomically(request.path, "\\n".join(result.label for result in results))
        return selection.make_output(results)
"""


@pytest.mark.parametrize(
    ("policy", "options", "expected_ids"),
    [
        (ConsentPolicy.CONSENTING_ONLY, [], ["sim01", "sim03"]),
        (ConsentPolicy.CONSENTING_ONLY, ["--internal"], ["sim01", "sim02", "sim03"]),
        (ConsentPolicy.ALL_PARTICIPANTS, [], ["sim01", "sim02", "sim03"]),
    ],
)
def test_registered_exporter_gets_consent_policy_and_provenance(
    demo, tmp_path, monkeypatch, capsys, policy, options, expected_ids
):
    (tmp_path / "label_exporter.py").write_text(textwrap.dedent(EXPORTER_SOURCE))
    monkeypatch.syspath_prepend(tmp_path)
    spec = ExportSpec(
        writer="label_exporter:export_labels",
        consent_policy=policy,
        suffixes=(".txt",),
        default_stem="labels",
    )
    monkeypatch.setitem(EXPORTERS, "labels", spec)
    api.set_consent(demo, "sim02", False)
    command = ["export", str(demo.root), "--to", "labels", "--out", str(tmp_path), "--simulated"]

    assert main([*command, *options]) == 0
    output_path = tmp_path / "labels.txt"
    assert output_path.read_text().splitlines() == [f"sub-{name}, run 1" for name in expected_ids]
    is_included = "sim02" in expected_ids
    assert ("lack of consent to share: sub-sim02" in capsys.readouterr().out) != is_included
    dependent_paths = [item.path for item in api.plan_withdrawal(demo, "sim02").dependent_outputs]
    assert (output_path in dependent_paths) == is_included
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err
