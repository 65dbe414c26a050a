import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from gazewave import api
from gazewave.core.errors import GazewaveError
from gazewave.protocols.images.protocol import ImageViewing
from gazewave.protocols.scene import render_scene
from gazewave.simulation.offline import simulate_recording
from gazewave.study.sourcedata.planning import plan_rerun, plan_session

HEADER = "picture\tlabel\tx\ty\twidth\theight\ttarget\n"


def write_image_directory(
    root, table=HEADER + "Café.png\tcup\t10\t20\t30\t40\tyes\n", size_px=(200, 100)
):
    directory = root / "pictures"
    directory.mkdir(exist_ok=True)
    image = Image.new("RGB", size_px, "blue")
    image.paste("red", (10, 20, 40, 60))
    image.save(directory / "Café.png")
    (directory / "regions.tsv").write_text(table, encoding="utf-8")
    return directory


def plan_protocol(root, **settings):
    protocol = ImageViewing(**settings).resolve_paths(root)
    return protocol, protocol.plan_trials("01", "A", 1)


def find_red_box(protocol, trial):
    pixels = np.asarray(render_scene(protocol.slide(trial), zoom=2)).astype(int)
    y_px, x_px = np.array(np.nonzero(pixels[..., 0] - pixels[..., 2] > 0)) / 2
    return x_px.min(), y_px.min(), np.ptp(x_px), np.ptp(y_px)


@given(st.integers(60, 900), st.integers(70, 900))
def test_region_matches_rendered_image_of_any_size(tmp_path, width_px, height_px):
    write_image_directory(tmp_path, size_px=(width_px, height_px))
    protocol, (trial,) = plan_protocol(tmp_path, task="search")
    np.testing.assert_allclose(find_red_box(protocol, trial), trial.target, atol=1.5)


def test_image_with_exif_orientation_is_rendered_and_measured_upright(tmp_path):
    directory = write_image_directory(tmp_path, HEADER + "photo\tcup\t10\t20\t30\t40\tyes\n")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(directory / "Café.png") as upright:
        upright.rotate(90, expand=True).save(directory / "photo.JPG", exif=exif, subsampling=0)
    protocol, (trial,) = plan_protocol(tmp_path, task="search")
    np.testing.assert_allclose(find_red_box(protocol, trial), trial.target, atol=2)


def test_image_in_16_bit_greyscale_keeps_brightness(tmp_path):
    (tmp_path / "pictures").mkdir()
    Image.fromarray(np.full((20, 32), 128 * 257, np.uint16)).save(tmp_path / "pictures/grey.png")
    protocol, (trial,) = plan_protocol(tmp_path)
    assert render_scene(protocol.slide(trial)).getpixel((256, 160)) == (128, 128, 128)


def test_regions_saved_by_spreadsheet_give_same_trials(tmp_path):
    write_image_directory(tmp_path)
    expected = plan_protocol(tmp_path, task="search")[1]
    table = "\ufeffOur regions;;\n\nPicture;Label;X;Y;Width;Height;Target\n"
    write_image_directory(
        tmp_path, table + "C:\\stimuli\\CAFÉ.PNG; cup ;10,0;20;30;40;TRUE\n;;;;;;\n"
    )
    assert plan_protocol(tmp_path, task="search")[1] == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("tea.png\tcup\t10\t20\t30\t40\tyes", "names no image"),
        ("Café\tcup\t0.1\t0.2\t0.3\t0.4\tyes", "all in pixels"),
        ("Café\tcup\t190\t20\t30\t40\tyes", "inside its 200×100"),
        ("Café\tcup\t1\t2\t3\t4\tyes\nCafé\tcup\t5\t2\t3\t4\tyes", "a target twice"),
        ("Café\tcup\tten\t20\t30\t40\tyes", "needs numbers"),
        ("Café\tcup\t10\t20\t\t40\tyes", "has no width"),
        ("Café\tcup\t10\t20\t30\t40\tperhaps", "yes or no"),
        ("Café\tcup\t10\t20\t30\t40\tno", "nothing to search for"),
    ],
)
def test_invalid_region_is_refused_with_its_file(tmp_path, row, message):
    write_image_directory(tmp_path, HEADER + row)
    with pytest.raises(GazewaveError, match=message) as raised:
        plan_protocol(tmp_path, task="search")
    assert "regions.tsv" in str(raised.value)


def test_damaged_image_is_refused_during_planning(tmp_path):
    path = write_image_directory(tmp_path) / "Café.png"
    path.write_bytes(path.read_bytes()[:-120])
    with pytest.raises(GazewaveError, match=r"Café\.png cannot be read"):
        plan_protocol(tmp_path)


def test_postscript_with_image_suffix_is_refused(tmp_path):
    Image.new("L", (9, 9)).save(write_image_directory(tmp_path) / "Café.png", "EPS")
    with pytest.raises(GazewaveError, match="cannot identify"):
        plan_protocol(tmp_path)


def test_free_viewing_gives_scanpaths_and_changed_image_gives_new_version(study):
    directory = write_image_directory(study.root)
    (directory / "practice").mkdir()
    Image.new("L", (9, 9)).save(directory / "practice" / "first.png")
    participant = api.add_participant(study.root, "01", simulated=True)
    screen = study.settings.screen.to_screen(640, 360)
    recording = simulate_recording(study, plan_session(study, participant, ImageViewing()), screen)
    assert [trial.facts["file"] for trial in recording.trials] == ["practice/first.png", "Café.png"]
    assert api.preprocess(study.root)[0]["outcomes"]["viewed"] == 1
    (scanpath,) = api.datasets(study.root)["simulated-pictures"]
    assert (scanpath.task, scanpath.target, scanpath.slide.regions[0].label) == (
        "free",
        None,
        "cup",
    )
    assert len(scanpath) > 8

    write_image_directory(study.root, size_px=(200, 101))
    assert "the images or regions" in plan_session(study, participant, ImageViewing()).version_note
    with pytest.raises(GazewaveError, match="have changed"):
        plan_rerun(study, recording, [1])


def test_changed_target_changes_materials_and_changed_image_is_refused(tmp_path):
    rows = "Café\tcup\t10\t20\t30\t40\t{}\nCafé\tpen\t90\t20\t30\t40\t{}\n"
    write_image_directory(tmp_path, HEADER + rows.format("yes", "no"))
    protocol, (trial,) = plan_protocol(tmp_path, task="search")
    before = protocol.describe_materials()
    write_image_directory(tmp_path, HEADER + rows.format("no", "yes"))
    assert protocol.describe_materials() != before
    write_image_directory(tmp_path, size_px=(200, 101))
    with pytest.raises(GazewaveError, match="has been changed or deleted"):
        protocol.slide(trial)


def test_images_are_matched_across_unicode_forms_and_sorted_naturally(tmp_path):
    directory = write_image_directory(tmp_path, size_px=(1600, 900))
    (directory / "Café.png").rename(directory / "Cafe\u0301.png")
    for name in ("img10", "Zebra", "img2", "apple"):
        Image.new("L", (9, 9)).save(directory / f"{name}.png")
    names = [trial.facts["file"][:4] for trial in plan_protocol(tmp_path, order="by-name")[1]]
    assert names == ["appl", "Cafe", "img2", "img1", "Zebr"]
    (directory / "regions.tsv").write_text(HEADER + "Café\tcup\t1,100\t20\t30\t40\tyes", "utf-8")
    with pytest.raises(GazewaveError, match="may be thousands"):
        plan_protocol(tmp_path)


def test_colour_component_above_255_is_refused():
    assert ImageViewing(background="rgb(255,0,16)").background == "#ff0010"
    with pytest.raises(ValueError, match="#rrggbb"):
        ImageViewing(background="rgb(999,0,0)")
