import re
from unittest import mock

import pytest

from gazewave.core.errors import GazewaveError
from gazewave.core.progress import ignore_progress
from gazewave.models.panoptic import weights
from gazewave.models.scanpath import image_features

pytestmark = pytest.mark.long_running


@pytest.mark.parametrize(
    ("downloader", "load_model"),
    [
        ("transformers.Dinov2Model.from_pretrained", image_features._load_backbone.__wrapped__),
        (
            "huggingface_hub.hf_hub_download",
            lambda: weights.get_initial_weights("backbone", ignore_progress),
        ),
    ],
)
def test_model_download_requests_commit_hash(tmp_path, monkeypatch, downloader, load_model):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with mock.patch(downloader, side_effect=OSError) as download, pytest.raises(GazewaveError):
        load_model()
    assert re.fullmatch("[0-9a-f]{40}", download.call_args.kwargs.get("revision", ""))
