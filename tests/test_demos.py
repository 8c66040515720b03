"""Every demo runs at a small size, and writes a picture."""

import runpy
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize("demo", sorted(ROOT.glob("demos/[!_]*.py")), ids=lambda demo: demo.stem)
def test_demo_writes_a_picture(demo, tmp_path):
    runpy.run_path(str(demo))["main"](folder=tmp_path, quick=True)
    pictures = [path for path in tmp_path.iterdir() if path.suffix in (".gif", ".png")]
    assert pictures
    for picture in pictures:
        colours = iio.imread(picture, index=0)[..., :3]
        assert np.mean(np.ptp(colours, axis=-1) > 20) > 1e-3, "bare axes are black and white"


def test_committed_movies_are_small():
    sizes = {movie.name: movie.stat().st_size for movie in ROOT.glob("movies/*.gif")}
    assert sizes
    assert max(sizes.values()) < 1e6, sizes
