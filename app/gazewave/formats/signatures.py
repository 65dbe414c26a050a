"""Recognize each file format without importing its reader.

Every `is_*` function takes a file's `name` in lower case and its first bytes, `head`.
"""

import re

from gazewave.formats.gaze.text_blocks import normalize_head

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The kind, type and size of the first tag, the file ID.
_FIF_SIGNATURE = bytes.fromhex("00000064 0000001f 00000014")
# EDF starts with its version, two fields of names, the date and the time. BDF has a signature.
_EDF_HEADER = re.compile(rb"0 {7}[^\n]{160}[\d ]\d\D[\d ]\d\D..[\d ]\d\D|\xffBIOSEMI")
_BRAINVISION_TITLE = re.compile(rb"\W*brain ?vision.* (header|marker) file")
_BRAINVISION_SUFFIXES = (".vhdr", ".vmrk", ".ahdr", ".amrk", ".eeg", ".seg")

# The following patterns search text in lower case, which a spreadsheet may have saved again.
# The start of a line, or of a complete cell. Either may follow a UTF-8 byte order mark.
_LINE_TEMPLATE = rb'(?:\A(?:\xef\xbb\xbf)?|[\r\n])"?(?:%b)'
_CELL_TEMPLATE = rb'(?<![^\s,;|"\xbf])(?:%b)(?![^\s,;|"])'
_GAZEPOINT_COLUMN = rb"[fblr]pog[xyv]|fpog(?:s|d|id)|[lr]p(?:d|mm)v?|time_?tick(?:\(f=[^)]*\))?"
_SEPARATOR = rb'[ \t;,"]{1,9}'
_ASC_LINES = (
    # The preamble, a message, an eye event, and the start of a block.
    rb"\*\* (?:converted from|type: edf)",
    rb'msg["\t;,]{1,3}[\d.]+ ',
    rb"[es](?:fix|sacc) [lr] +\d",
    rb"start%b[\d.]+%b(?:left|right)" % (_SEPARATOR, _SEPARATOR),
    # A sample, recognized by its flags or, without them, by its padding.
    rb"\d[\d.]*(?:%b[-\d.]{1,12}){3,26}%b[.icr]{3}(?:[.icr]{2})?(?![.\w])"
    % (_SEPARATOR, _SEPARATOR),
    rb"\d+(?:\.\d)?(?:\t +-?\d*\.\d?){2}\t *\d+\.0\s",
)
_TITLE_BYTES = 200
_JSON_START_BYTES = 4096


def is_xdf(name: str, head: bytes) -> bool:
    """Return whether `name` and `head` are those of an XDF file, which may be gzipped."""
    return head.startswith(b"XDF:") or name.endswith((".xdf", ".xdfz", ".xdf.gz"))


def is_hdf5(name: str, head: bytes) -> bool:
    """Return whether `head` starts an HDF5 file, whatever its `name`."""
    return head.startswith(_HDF5_SIGNATURE)


def is_edf(name: str, head: bytes) -> bool:
    """Return whether `name` and `head` are those of a European Data Format or BDF file."""
    has_suffix = name.endswith((".edf", ".bdf"))
    return bool(_EDF_HEADER.match(head)) or (has_suffix and head.startswith(b"0   "))


def is_fif(name: str, head: bytes) -> bool:
    """Return whether `name` and `head` are those of a FIF file, which may be gzipped."""
    return head.startswith(_FIF_SIGNATURE) or name.endswith(".fif.gz")


def is_eeglab(name: str, head: bytes) -> bool:
    """Return whether `name` is that of an EEGLAB set or its data file, whatever its `head`."""
    return name.endswith((".set", ".fdt"))


def is_brainvision(name: str, head: bytes) -> bool:
    """Return whether `name` and `head` are those of a BrainVision header, marker or data file."""
    # Dropping the zero bytes lets UTF-16 match too.
    title = head[:_TITLE_BYTES].replace(b"\0", b"").lower()
    is_binary = b"\0" in head and not head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return (
        bool(_BRAINVISION_TITLE.match(title))
        or name.endswith(_BRAINVISION_SUFFIXES)
        or (name.endswith(".dat") and is_binary)
    )


def is_scanpath_json(name: str, head: bytes) -> bool:
    """Return whether `name` is a JSON file's, or `head` starts a JSON array of objects."""
    return name.endswith(".json") or b"".join(head[:_JSON_START_BYTES].split()).startswith(b"[{")


def is_eyelink_edf(name: str, head: bytes) -> bool:
    """Return whether `head` starts an EyeLink EDF file, whatever its `name`."""
    return head.startswith(b"SR_RESEARCH")


def is_eyelink_asc(name: str, head: bytes) -> bool:
    """Return whether `head` has a line of an EyeLink ASC file, whatever its `name`."""
    return _search_text(_LINE_TEMPLATE % b"|".join(_ASC_LINES), head)


def is_open_gaze_log(name: str, head: bytes) -> bool:
    """Return whether `head` has a message of the Open Gaze API, whatever its `name`."""
    return _search_text(_LINE_TEMPLATE % rb'<(?:rec|ack|cal) \w+="', head)


def is_gazepoint_export(name: str, head: bytes) -> bool:
    """Return whether `head` has a Gazepoint column and no `x_px` column, whatever its `name`."""
    return _search_text(rb"(?s)\A(?!.*x_px).*?" + _CELL_TEMPLATE % _GAZEPOINT_COLUMN, head)


def is_gaze_table(name: str, head: bytes) -> bool:
    """Return whether `head` has an `x_px` column, or `name` is that of any table.

    The suffix is sufficient so that the reader can report which columns a table lacks.
    """
    has_suffix = name.removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))
    return has_suffix or _search_text(rb"\A[^\0]*?x_px\b", head)


def is_bids_physio(name: str, head: bytes) -> bool:
    """Return whether `name` and `head` are those of a BIDS physio table."""
    return bool(re.search("physio(?!events)", name)) and is_gaze_table(name, head)


def is_atari_labels(name: str, head: bytes) -> bool:
    """Return whether `head` has Atari-HEAD's gaze column, whatever its `name`."""
    return _search_text(_CELL_TEMPLATE % rb"gaze[ _-]positions", head)


def is_atari_frames(name: str, head: bytes) -> bool:
    """Return whether `name` is that of an Atari-HEAD frame archive, whatever its `head`."""
    return name.endswith(".tar.bz2")


def _search_text(pattern: bytes, head: bytes) -> bool:
    return bool(re.search(pattern, normalize_head(head).lower()))
