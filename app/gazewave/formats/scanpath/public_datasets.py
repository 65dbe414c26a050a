"""Download public data from a pinned commit, and verify its SHA-256."""

import hashlib
import http.client
import urllib.request
from typing import NamedTuple

from gazewave.core.errors import GazewaveError

_DOWNLOAD_TIMEOUT_S = 30


class PublicFile(NamedTuple):
    """A published data file, with its expected size and digest."""

    name: str
    url: str
    sha256: str
    size_bytes: int
    credit: str


STROOP_STUDY = PublicFile(
    name="fixation_data.json",
    url="https://raw.githubusercontent.com/aliarabbasi5155/scanpath/"
    "70eb3e2b4700ee915d2fac75f4d7dd02d0dc316f/fixation_data.json",
    sha256="222a334bf379a316bfe86e24d4128265b1904710ead1350115f65b10de5ec140",
    size_bytes=201_425,
    credit="Abbasi, Gong and Korivand 2025; github.com/aliarabbasi5155/scanpath; MIT licence",
)
# The digest of the sorted `Scanpath.key` values, independent of encoding and line endings.
STROOP_TRIAL_KEYS_SHA256 = "1989562b9e8b40d7c64aa46667ae2510aea85d27bd83430e49cdfee6bc723551"


def download_file(file: PublicFile) -> bytes:
    """Return the content of `file`. A failed download or a wrong digest is a `GazewaveError`."""
    if not file.url.startswith(("https://", "http://")):
        raise GazewaveError(f"{file.url} is not a web address. Give one that starts with https://.")
    try:
        with urllib.request.urlopen(file.url, timeout=_DOWNLOAD_TIMEOUT_S) as response:
            content: bytes = response.read(file.size_bytes + 1)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise GazewaveError(
            f"Could not download {file.url}: {getattr(error, 'reason', error)}. Check the "
            "connection, or fetch it on another computer and import the file."
        ) from None
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise GazewaveError(
            f"{file.url} did not give the published {file.name}: its SHA-256 differs. "
            "Nothing was imported."
        )
    return content
