import numpy as np

from gazewave.core.geometry import FRAME_PX, Screen
from gazewave.gui.live.mirror import ScreenMirror
from gazewave.protocols.atari.segment import encode_png


def test_mirror_game_frame_fills_stimulus_area(qtbot, tmp_path):
    red, blue = (
        encode_png(np.full((210, 160, 3), c, np.uint8)) for c in ((255, 0, 0), (0, 0, 255))
    )
    (frames_path := tmp_path / "game.pngs").write_bytes(red + blue)
    qtbot.addWidget(mirror := ScreenMirror())
    for byte_range, colour in (
        ((0, len(red)), "#ff0000"),
        ((len(red), len(red + blue)), "#0000ff"),
    ):
        mirror.show_screen(Screen(1920, 1080, 53, 30, 65), frames_path, byte_range)
        assert mirror.image_item.pixmap().toImage().pixelColor(5, 5).name() == colour
    image_rect = mirror.image_item.mapRectToParent(mirror.image_item.boundingRect())
    assert np.allclose(image_rect.getRect(), (0, 0, *FRAME_PX), atol=1)
    mirror.image_loader.shutdown()
