"""Import Atari trials into a study, and export them again."""

import bz2
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL.PngImagePlugin import PngInfo

from external_data import get_external_data
from gazewave import api
from gazewave.analysis.atari import frame_cache
from gazewave.analysis.atari.frame_averaging import is_frame_averaged
from gazewave.analysis.atari.frame_cache import downscale_frame
from gazewave.cli.main import main
from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.protocols.atari.emulator import Emulator
from gazewave.workflows.atari.datasets import (
    arrays_of,
    open_external_trial,
    plays,
    record_atari_provenance,
)
from gazewave.workflows.atari.overview import summarize_atari_imports
from gazewave.workflows.importing.pipeline import discard_preview
from synthetic_atari import (
    STEM,
    assert_same_arrays,
    encode_frame,
    make_archive_entries,
    make_frame,
    make_rows_text,
    write_archive,
    write_trial,
)

OTHER_STEM = "9_CD_456_Aug-06-10-00-00"


def load_all_arrays(study):
    return [arrays_of(study, play) for dataset in plays(study).values() for play in dataset]


def write_metadata(directory, game="Ms. Pac-Man", averaged="TRUE"):
    directory.mkdir(exist_ok=True)
    text = f"GameName;trial_id;subject_id;frame_averaging\n{game};7; A;{averaged}\n"
    (directory / "meta_data.csv").write_text(text)


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if not path.name.endswith(".lock"))


@pytest.mark.parametrize("input_form", ["txt", "archive", "both", "folder", "unpacked", "pictures"])
def test_import_any_input_form_gives_same_trial(tmp_path, input_form):
    txt = write_trial(tmp_path / "in" / "Breakout")
    study = tmp_path / "study"
    archive = txt.with_suffix(".tar.bz2")
    if input_form in ("unpacked", "pictures"):
        shutil.unpack_archive(archive, txt.parent, filter="data")
        archive.unlink()
    paths_by_form = {"txt": [txt], "archive": [archive], "both": [archive, txt]}
    files = (paths_by_form | {"pictures": [txt.with_suffix("")]}).get(input_form, [tmp_path / "in"])
    (preview,) = api.preview_import(study, files)
    assert preview["frames"] == 12 and not study.exists()
    (result,) = api.import_files(study, files)
    assert list(plays(study)) == ["imported-breakout"] and result["participant"] == "AB"
    assert (study / result["folder"] / "files" / txt.name).read_bytes() == txt.read_bytes()
    for _ in ("as the import left them", "made again"):
        (arrays,) = load_all_arrays(study)
        assert arrays.steps.action.tolist() == list(range(1, 13))
        for frame in range(12):
            np.testing.assert_array_equal(arrays.picture(frame), make_frame(frame + 1))
            np.testing.assert_array_equal(
                arrays.small[frame], downscale_frame(make_frame(frame + 1))
            )
        shutil.rmtree(study / "derivatives")
    assert not api.import_files(study, [write_trial(tmp_path / "breakout")])[0]["is_new"]


def test_import_after_cached_preview_does_not_decode_again(study, tmp_path, monkeypatch):
    decode = frame_cache.decode_png
    decoded = []
    monkeypatch.setattr(frame_cache, "decode_png", lambda png: decoded.append(png) or decode(png))
    txt = write_trial(tmp_path / "pong")
    import_settings = {"averaged": False}
    before = list_files(study.root)
    api.preview_import(study.root, [txt], import_settings, keep=True)
    discard_preview(study.root)
    assert list_files(study.root) == before and len(decoded) == 12
    api.preview_import(study.root, [txt], import_settings, keep=True)
    txt = write_trial(tmp_path / "pong", range(2, 14))
    for name in ("01", "02"):
        (preview,) = api.preview_import(
            study.root, [txt], import_settings | {"participant": name}, keep=True
        )
    (result,) = api.import_files(study.root, [txt], import_settings | {"participant": "02"})
    assert len(decoded) == 36 and result == preview | {"folder": result["folder"]}
    (arrays,) = load_all_arrays(study)
    np.testing.assert_array_equal(
        arrays.small, [downscale_frame(make_frame(n)) for n in range(2, 14)]
    )
    assert len(decoded) == 36 and not list(study.root.glob(".importing*"))


def test_import_resolves_game_and_refuses_conflicting_sources(tmp_path, capsys):
    txt = write_trial(tmp_path / "set" / "trials")
    study = tmp_path / "study"
    assert main(["import", str(study), str(txt)]) == 2
    assert "--set game=" in capsys.readouterr().err and not study.exists()
    assert api.preview_import(study, [txt], {"game": "Q*bert"})[0]["game"] == "qbert"
    write_metadata(tmp_path / "set", "ms_pacman_highscore")
    (preview,) = api.preview_import(study, [tmp_path / "set"])
    assert (preview["game"], preview["averaged"]) == ("ms_pacman", True)
    for import_settings, cause in (
        ({"game": "pong"}, "pong by the setting game, but ms_pacman by .*meta_data.csv"),
        ({"averaged": "no"}, "colour averaging is false by the setting"),
        ({"task": "x"}, "no setting task"),
    ):
        with pytest.raises(GazewaveError, match=cause):
            api.import_files(study, [txt], import_settings)
    txt = txt.parent.rename(txt.parent.with_name("pong")) / txt.name
    with pytest.raises(GazewaveError, match="pong by the name of its directory"):
        api.import_files(study, [txt])
    api.import_files(study, [txt], {"game": "MsPacman"})
    with pytest.raises(GazewaveError, match="already in the study, so game cannot become alien"):
        api.import_files(study, [write_trial(tmp_path / "alien")])


@pytest.mark.parametrize("averaged", [False, True])
@pytest.mark.parametrize("game", ["breakout", "ms_pacman"])
def test_frame_averaging_is_detected_from_frames(game, averaged):
    emulator = Emulator(game, 0, averaged)
    frame_images = []
    for frame in range(400):
        emulator.step((1, 3, 4)[frame // 9 % 3])
        frame_images.append(emulator.get_frame())
    assert is_frame_averaged(frame_images.__getitem__, len(frame_images)) == averaged


def _make_archive_writer(content, name=f"{STEM}/AB_123_3.png"):
    return lambda path: write_archive(path, [*make_archive_entries([1, 2]), (name, content)])


def _write_oversized_header(path):
    entry = tarfile.TarInfo("x")
    entry.type = tarfile.GNUTYPE_LONGNAME
    entry.size = 10**10
    path.write_bytes(bz2.compress(entry.tobuf(tarfile.GNU_FORMAT)) + bz2.compress(bytes(10**6)) * 9)


_VALID_PNG = encode_frame(make_frame(3))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda path: path.unlink(), "needs its frame images"),
        (
            lambda path: write_archive(path, make_archive_entries([1, 3])),
            "is missing 1 frame image .* frame 2",
        ),
        (
            lambda path: write_archive(path, make_archive_entries([1, 2, 3, 2])),
            "two images of frame 2",
        ),
        (_make_archive_writer(_VALID_PNG, "CD_9_3.png"), "of another trial"),
        (_make_archive_writer(b"words"), "not a PNG"),
        (_make_archive_writer(_VALID_PNG[:-30]), "corrupt or truncated"),
        (_make_archive_writer(_VALID_PNG[:70] + b"?" + _VALID_PNG[71:]), "corrupt or truncated"),
        (_make_archive_writer(encode_frame(make_frame(3, (84, 84)))), "is 84×84 pixels"),
        (_make_archive_writer(_VALID_PNG + bytes(400_000)), "the limit for a frame"),
        (_write_oversized_header, "decompresses to more than"),
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "truncated"),
        (lambda path: path.write_bytes(b"<html>"), "is not a .tar.bz2"),
    ],
)
def test_import_damaged_trial_fails_and_leaves_no_files(study, tmp_path, corrupt, cause):
    good = write_trial(tmp_path / "pong", [1], stem=OTHER_STEM)
    bad = write_trial(tmp_path / "pong", [1, 2, 3])
    corrupt(bad.with_suffix(".tar.bz2"))
    before = list_files(tmp_path)
    for root in (study.root, tmp_path / "new"):
        with pytest.raises(GazewaveError, match=f"{STEM}.*{cause}"):
            api.import_files(root, [good, bad])
    assert list_files(tmp_path) == before
    results = api.import_files(study.root, [good.parent])
    assert [result["is_new"] for result in results] == [True, False]


def test_import_ignores_archive_paths_and_cancellation_leaves_no_files(study, tmp_path):
    entries = [(f"../../{name}", content) for name, content in make_archive_entries([1, 2])]
    txt = write_trial(
        tmp_path / "pong", [1, 2], [("../note", b"x"), ("._AB_123_1.png", b"x"), *entries]
    )
    before = list_files(tmp_path)

    def cancel_when_unpacking(step):
        if step.label.startswith("Unpacking"):
            raise Cancelled

    with pytest.raises(Cancelled):
        api.import_files(study.root, [txt], progress=cancel_when_unpacking)
    assert list_files(tmp_path) == before
    assert api.import_files(study.root, [txt])[0]["frames"] == 2
    assert not any(tmp_path.rglob("note")) and not any(tmp_path.rglob("*.png"))


def test_import_overlapping_frame_ranges_counts_each_frame_once(study, tmp_path):
    def import_frames(numbers, entries=None):
        txt = write_trial(tmp_path / f"{numbers[0]}-{numbers[-1]}", numbers, entries)
        return api.import_files(study.root, [txt], {"game": "pong"})[0]

    def list_stored_actions():
        return [arrays.steps.action.tolist() for arrays in load_all_arrays(study)]

    assert (
        "leaves 4 images unused" in import_frames([5, 6], make_archive_entries(range(1, 7)))["text"]
    )
    import_frames([1, 2, 3, 4])
    assert not import_frames([2, 3])["is_new"] and list_stored_actions() == [[1, 2, 3, 4], [5, 6]]
    np.testing.assert_array_equal(load_all_arrays(study)[1].picture(0), make_frame(5))
    with pytest.raises(GazewaveError, match=r"Frames 4 to 4 .* would count twice"):
        import_frames([4, 5])
    assert import_frames(range(1, 8))["text"].count("It replaces") == 2
    assert list_stored_actions() == [[1, 2, 3, 4, 5, 6, 7]]
    assert [bool(overview.exclusion_reason) for overview in summarize_atari_imports(study)].count(
        True
    ) == 2
    api.decide(study.root, plays(study)["imported-pong"][0].name, "reject", "recording", (), "Test")
    assert plays(study) == {}


def test_frame_cache_truncated_is_rebuilt_once_for_concurrent_readers(study, tmp_path, monkeypatch):
    api.import_files(study.root, [write_trial(tmp_path / "pong")])
    decodings = []
    decoded = frame_cache.decode_png
    monkeypatch.setattr(frame_cache, "decode_png", lambda p: decodings.append(1) or decoded(p))
    (arrays,) = load_all_arrays(study)
    assert not decodings
    (arrays.directory / "small.npy").write_bytes(
        (arrays.directory / "small.npy").read_bytes()[:999]
    )
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(load_all_arrays, [study] * 3))
    assert len(decodings) == 12 and all(
        rebuilt.small.shape == (12, 84, 84, 3) for (rebuilt,) in results
    )
    shutil.rmtree(arrays.directory)
    (copy,) = study.sourcedata.rglob("*.txt")
    copy.chmod(0o644)
    copy.write_text(make_rows_text(range(1, 12)))
    with pytest.raises(GazewaveError, match="has changed since it was imported"):
        load_all_arrays(study)


def test_listing_trials_imports_no_large_library(study, tmp_path):
    api.import_files(study.root, [write_trial(tmp_path / "pong")])
    code = (
        "import sys; from gazewave.api.plays import plays;"
        "print(*plays(sys.argv[1]), *{'cv2', 'torch', 'mne'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, study.root], text=True)
    assert output.split() == ["imported-pong"]


def test_open_external_trial_deletes_its_cache_on_exit(tmp_path):
    with open_external_trial(write_trial(tmp_path / "x" / "y", range(12001, 12004))) as arrays:
        assert (arrays.play.game, arrays.play.frames) == ("", 3)
        np.testing.assert_array_equal(arrays.picture(2), make_frame(12003))
    assert not arrays.directory.exists()


@settings(max_examples=6)
@given(st.integers(1, 20_000), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_round_trip_of_imported_trial_is_lossless(tmp_path_factory, first, count, averaged, seed):
    directory = tmp_path_factory.mktemp("trip")
    numbers = range(first, first + count)
    noise = np.random.default_rng(seed).integers(256, size=(count, 12, 160, 3))
    images = np.array([make_frame(n) for n in numbers])
    images[:, seed : seed + 12] = noise
    entries = [
        (f"AB_123_{n}.png", encode_frame(image)) for n, image in zip(numbers, images, strict=True)
    ]
    import_settings = {
        "game": "alien",
        "averaged": averaged,
        "participant": "07",
        "consent_to_share": True,
    }
    api.import_files(
        directory / "a", [write_trial(directory / "in", numbers, entries)], import_settings
    )
    api.export(directory / "a", "atari-head", directory / "out")
    api.import_files(directory / "b", [directory / "out"])
    assert_same_arrays(
        *load_all_arrays(directory / "a"), reimported := load_all_arrays(directory / "b")[0]
    )
    np.testing.assert_array_equal(reimported.small, [downscale_frame(image) for image in images])
    assert not api.import_files(directory / "a", [directory / "out"])[0]["is_new"]


def test_round_trip_of_recorded_trial_is_lossless_and_stays_simulated(study, tmp_path):
    api.demonstrate(study.root, "pong", {"games": 2, "frames": 80})
    api.import_files(study.root, [write_trial(tmp_path / "pong")], {"consent_to_share": True})
    assert list(plays(study)) == ["imported-pong", "simulated-pong"]
    real = api.export(study.root, "atari-head", tmp_path / "real")
    assert "--simulated" in real["text"] and len(list((tmp_path / "real").rglob("*.txt"))) == 2
    out = tmp_path / "out"
    assert main(["export", str(study.root), "--to=atari-head", f"--out={out}", "--simulated"]) == 0
    api.import_files(tmp_path / "back", [out])
    assert list(plays(tmp_path / "back")) == ["simulated-pong"]
    for original, reimported in zip(
        load_all_arrays(study)[1:], load_all_arrays(tmp_path / "back"), strict=True
    ):
        assert len(original.steps.gaze_px) > 100
        assert_same_arrays(original, reimported)
    (out / "meta_data.csv").unlink()
    assert all(preview["simulated"] for preview in api.preview_import(tmp_path / "bare", [out]))
    with pytest.raises(GazewaveError, match="this study's own sub-script"):
        api.import_files(study.root, [out])


def test_export_contains_only_shareable_data(study, tmp_path):
    (png_info := PngInfo()).add_text("Author", "Ann Brown")
    png_info.add(b"prVt", b"Ann Brown")
    txt = write_trial(
        tmp_path / "pong", [1], [("AB_123_1.png", encode_frame(make_frame(1), pnginfo=png_info))]
    )
    api.import_files(study.root, [txt], {"participant": "01", "consent_to_share": True})
    refused = write_trial(tmp_path / "pong", [1], stem=OTHER_STEM)
    api.import_files(study.root, [refused], {"consent_to_share": "no"})
    result = api.export(study.root, "atari-head", tmp_path / "out")
    assert "consent to share: sub-CD" in result["text"] and result["participants"] == 1
    (archive,) = (tmp_path / "out").rglob("*.bz2")
    assert archive.name == "7_01_123_Jan-01-00-00-00.tar.bz2"
    assert b"Ann Brown" not in bz2.decompress(archive.read_bytes())
    assert (
        api.export(study.root, "atari-head", tmp_path / "all", internal=True)["participants"] == 2
    )
    api.set_screening(study.root, "01", consent=False)
    assert [arrays.play.participant for arrays in load_all_arrays(study)] == ["CD"]
    with pytest.raises(GazewaveError, match="no play that may be shared"):
        api.export(study.root, "atari-head", tmp_path / "none")


def test_imported_player_is_backed_up_and_withdrawn(study, tmp_path):
    txt = write_trial(tmp_path / "pong")
    api.import_files(
        study.root,
        [txt, write_trial(tmp_path / "pong", [1], stem=OTHER_STEM)],
        {"consent_to_share": True},
    )
    (tmp_path / "drive").mkdir()
    api.change_settings(study.root, "rig", {"backup_folder": str(tmp_path / "drive")})
    backup_root = api.back_up(study.root)[0].parents[3]
    for original, backed_up in zip(
        load_all_arrays(study), load_all_arrays(backup_root), strict=True
    ):
        assert_same_arrays(original, backed_up)
    api.export(study.root, "atari-head", tmp_path / "out")
    record_atari_provenance(
        study, "training run", tmp_path / "run", plays(study)["imported-pong"][:1]
    )
    withdrawal = api.withdraw(study.root, "ab", "imported")
    assert [use.path.name for use in withdrawal.dependent_outputs] == [
        "out",
        "run",
    ] and not withdrawal.left
    assert "1 imported trial of Atari play" in withdrawal.text
    assert not any(study.root.rglob("*-AB")) and not any(backup_root.rglob("*-AB"))
    assert [arrays.play.participant for arrays in load_all_arrays(study)] == ["CD"]
    with pytest.raises(GazewaveError, match="a participant who has withdrawn"):
        api.import_files(
            study.root, [write_trial(tmp_path / "x" / "pong", [3])], {"participant": "09"}
        )


def test_import_player_with_existing_id_needs_confirmation(study, tmp_path):
    api.add_participant(study.root, "ab")
    with pytest.raises(GazewaveError, match="this study has its own sub-AB"):
        api.import_files(study.root, [txt := write_trial(tmp_path / "pong")])
    assert api.import_files(study.root, [txt], {"participant": "AB"})[0]["participant"] == "ab"


def test_other_workflows_report_that_imported_trials_are_excluded(study, tmp_path):
    api.import_files(
        study.root, [txt := write_trial(tmp_path / "pong", [1, 2], make_archive_entries([1, 2, 4]))]
    )
    description = api.inspect_file(txt.with_suffix(".tar.bz2"))
    assert (description.trials, description.frames) == (
        1,
        3,
    ) and "is missing 1 frame image" in description.warnings[0]
    assert api.preprocess(study.root) == []
    api.export(study.root, "report", tmp_path / "report.html")
    assert "Imported play (1 trial)" in (tmp_path / "report.html").read_text("utf-8")
    for to in ("tables", "scanpaths", "bids"):
        with pytest.raises(GazewaveError, match="Export it to atari-head"):
            api.export(study.root, to, tmp_path / to)
    with pytest.raises(GazewaveError, match="imported Atari trial"):
        api.review(study.root, "trial-7")


def test_import_excerpt_of_real_trial_matches_its_rows(tmp_path):
    real = get_external_data("atari-head/ms_pacman/593_RZ_5037271_Aug-05-15-35-12.txt")
    lines = real.read_text().splitlines(keepends=True)
    txt = tmp_path / "ms_pacman" / real.name
    txt.parent.mkdir()
    txt.write_text("".join(lines[:1] + lines[1001:1201]))
    (result,) = api.import_files(tmp_path / "study", [txt, real.with_suffix(".tar.bz2")])
    assert (result["frames"], result["averaged"], result["participant"]) == (200, False, "RZ")
    (arrays,) = load_all_arrays(tmp_path / "study")
    cells = lines[1001].split(",")
    assert (arrays.steps.score[0], arrays.steps.action[0]) == (int(cells[2]), int(cells[5]))
    np.testing.assert_array_equal(arrays.steps.get_frame_gaze(0).ravel(), np.float32(cells[6:]))
    np.testing.assert_array_equal(
        arrays.small, [downscale_frame(arrays.picture(n)) for n in range(200)]
    )
