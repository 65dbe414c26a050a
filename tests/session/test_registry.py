from typing import ClassVar

from gazewave.protocols.atari.protocol import Atari
from gazewave.protocols.registry import get_protocol_type
from gazewave.session.atari import AtariTrialRunner
from gazewave.session.registry import get_runner_type
from gazewave.session.trial_runner import TrialRunner


class AtariVariant(Atari):
    name: ClassVar[str] = "atari-variant"


def test_get_runner_type_follows_the_protocol_and_its_bases():
    assert get_runner_type(get_protocol_type("stroop")()) is TrialRunner
    assert get_runner_type(Atari()) is get_runner_type(AtariVariant()) is AtariTrialRunner
