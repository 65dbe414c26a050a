"""The trial runners of the protocols that `TrialRunner` cannot run."""

import pkgutil

from gazewave.protocols.protocol import Protocol
from gazewave.session.trial_runner import TrialRunner

# By protocol name, a subclass of `TrialRunner` as "module:class".
_RUNNERS = {"atari": "gazewave.session.atari:AtariTrialRunner"}


def get_runner_type(protocol: Protocol) -> type[TrialRunner]:
    """Return the runner registered for `protocol` or for a protocol that it extends."""
    for base in type(protocol).__mro__:
        if import_path := _RUNNERS.get(getattr(base, "name", "")):
            runner_type: type[TrialRunner] = pkgutil.resolve_name(import_path)
            return runner_type
    return TrialRunner
