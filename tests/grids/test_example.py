import runpy
from pathlib import Path

from PIL import Image

SCRIPT = Path(__file__).parents[2] / "scripts" / "tile_photo.py"


def test_the_example_stitches_without_seams_and_draws_a_picture(tmp_path, capsys):
    runpy.run_path(str(SCRIPT))["main"](str(tmp_path / "tiles.jpg"))
    assert "filtering it whole: 0\n" in capsys.readouterr().out
    with Image.open(tmp_path / "tiles.jpg") as picture:
        assert picture.size == (2 * 451 + 8, 300)
