"""What holds for every chart that Matplotlib draws."""

import pickle
import re
import subprocess
import sys
from itertools import combinations

import matplotlib
import pytest

from support.drawings import plots, words
from warplab.views.drawing import charts
from warplab.views.series import series_picture


def losses(title="Loss", name="run", values=(3, 2, 1)):
    return series_picture(title, [1, 2, 3], {name: values}, "step", "loss", "y")


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("name", [r"$\nonsense$", "<script>&", "_first", "損失"])
def test_a_users_text_stays_text(name):
    assert words(losses(name, name)).count(name) == 2


def test_a_control_character_does_not_spoil_the_file():
    assert "a b" in words(losses(name="a\x07b"))


def test_a_chart_is_the_same_whatever_the_learners_settings_and_leaves_them_alone():
    plain = losses().data
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "savefig.bbox": "tight"}):
        before = matplotlib.rcParams.copy()
        assert losses().data == plain
        assert matplotlib.rcParams.copy() == before


def test_two_charts_in_a_notebook_share_no_id_and_no_style_sheet():
    first, second = (losses(title).data.decode() for title in "ab")
    ids = re.findall(r' id="([^"]*)"', first + second)
    assert len(set(ids)) == len(ids) > 0
    assert "<style" not in first


def test_a_chart_shows_the_values_that_it_was_given_and_can_be_pickled():
    values = [3, 2, 1]
    picture = losses(values=values)
    values[0] = 100
    assert pickle.loads(pickle.dumps(picture)).data == losses().data


def test_the_text_needs_no_matplotlib_and_the_image_no_pyplot():
    script = """
import sys
from warplab.views.series import series_picture
picture = series_picture("", [1, 2], {"a": [1, 2]}, "x", "y")
assert repr(picture) and "matplotlib" not in sys.modules
assert picture.data and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_labels_of_crowded_points_do_not_overlap():
    def draw(axes):
        axes.plot([0, 1], [0, 1])
        axes.plot(0.5, 0.5, marker="o")
        charts.label_clear_of_lines(axes, [(f"kernel {n}", (0.5, 0.5)) for n in range(6)])

    [axes] = plots(charts.chart("", charts.Plot(draw, 300, margins=(40, 40, 40, 10))))
    boxes = [text.get_bbox_patch().get_window_extent() for text in axes.texts]
    assert len(boxes) == 6
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
