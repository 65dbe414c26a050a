import pytest
import torch

from gazewave.core.errors import GazewaveError
from gazewave.models.device import select_device

pytestmark = pytest.mark.long_running

BINARIES = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100"]


@pytest.fixture
def install_gpus(monkeypatch):
    def install_fake_gpus(capabilities, architectures):
        monkeypatch.delenv("GAZEWAVE_DEVICE", raising=False)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)

    return install_fake_gpus


@pytest.mark.parametrize(
    ("capabilities", "architectures", "expected"),
    [
        ([(6, 1)], BINARIES, "cpu"),
        ([(7, 0)], BINARIES, "cpu"),
        ([(12, 0)], BINARIES, "cpu"),
        ([(12, 0)], [*BINARIES, "compute_100"], "cuda:0"),
        ([(8, 9)], BINARIES, "cuda:0"),
        ([(6, 1), (9, 0)], BINARIES, "cuda:1"),
        ([(11, 0)], ["gfx1100"], "cuda:0"),
    ],
)
def test_select_device_selects_only_gpu_with_kernels(
    install_gpus, capabilities, architectures, expected
):
    install_gpus(capabilities, architectures)
    assert str(select_device()) == expected


@pytest.mark.parametrize("requested", ["cuda", "cuda:0", "cuda:99", "mps"])
def test_select_device_unusable_request_is_rejected(install_gpus, monkeypatch, requested):
    install_gpus([(6, 1)], BINARIES)
    monkeypatch.setenv("GAZEWAVE_DEVICE", requested)
    with pytest.raises(GazewaveError, match="can use only cpu"):
        select_device()


@pytest.mark.parametrize(("requested", "expected"), [(" CPU", "cpu"), ("cuda", "cuda:0")])
def test_select_device_follows_environment(install_gpus, monkeypatch, requested, expected):
    install_gpus([(8, 6)], BINARIES)
    monkeypatch.setenv("GAZEWAVE_DEVICE", requested)
    assert str(select_device()) == expected
