"""These look for solutions in a plainer way than the handout does: as whole runs of text."""

import ast
import json
import re
from dataclasses import replace
from functools import cache

import pytest

from support.colab_stand_in import package_in
from support.notebooks import ROOT
from warplab.classroom.assignment import Assignment
from warplab.classroom.handout import contents
from warplab.colab.wheel import ANSWERS, files_without_answers
from warplab.course.catalogue import COURSE
from warplab.course.checking.hints import LEFT_OUT
from warplab.course.ladder import RUNGS
from warplab.course.notebooks.source import LabSource
from warplab.definitions.cuda_cells import as_python


@pytest.fixture(autouse=True)
def quick_notebooks(monkeypatch):
    """Reading a source again and validating each cell would take most of the time."""
    monkeypatch.setattr(LabSource, "parse", parse)
    monkeypatch.setattr(contents, "notebook_text", lambda name, cells: cells)


parse = cache(LabSource.parse)


def everything_in(labs):
    """With what cannot be graded too, so that every answer is looked for."""
    chosen = {lab: list(COURSE.labs[lab].exercises) for lab in labs}
    return Assignment("All", chosen, {name: 1 for names in chosen.values() for name in names})


def squeezed(text):
    return re.sub(r"\s|\\n|`", "", text)


@cache
def answers(lab):
    text = (ROOT / f"solutions/{COURSE.labs[lab].name}.py").read_text()
    blocks = re.findall(r"(?s)BEGIN SOLUTION\n(.*?)\n[^\n]*END SOLUTION", text)
    return [block for block in map(squeezed, blocks) if len(block) > 24]


@cache
def package_text():
    """A check has to hold its own formula, which for a prediction can be the answer's line."""
    files = files_without_answers().items()
    return squeezed("".join(data.decode() for name, data in files if "/exercises.py" not in name))


def text_of(cells):
    return "\n".join(cell.text for cell in cells)


@pytest.mark.parametrize("lab", COURSE.labs)
def test_neither_a_labs_handout_nor_its_wheel_holds_its_answers(lab):
    notebooks, extras = contents.handout_texts(everything_in([lab]))
    everything = squeezed(text_of(*notebooks.values()) + "".join(extras.values()))
    everything += package_text()
    assert answers(lab) or lab == "00"
    assert [answer for answer in answers(lab) if answer in everything] == []
    assert {f"{rung.name}.py" for rung in RUNGS if rung.lab == lab}.isdisjoint(extras)
    hints = json.loads(extras["handout.json"])["hints"].values()
    assert all(first != LEFT_OUT == third for first, _, third in hints)


def test_no_later_lab_starts_from_a_set_answer():
    notebooks, extras = contents.handout_texts(everything_in(list(COURSE.labs)))
    assert list(extras) == ["handout.json"]
    in_the_course = set()
    for name, cells in notebooks.items():
        given = squeezed(text_of(cells))
        published = squeezed(
            text_of(LabSource.read(ROOT / f"solutions/{name[:-6]}.py").version(False))
        )
        earlier = [answer for lab in COURSE.labs if lab < name[:2] for answer in answers(lab)]
        assert [answer for answer in earlier if answer in given] == [], name
        in_the_course |= {name[:2] for answer in earlier if answer in published}
        assert "warplab.answers" not in given and "twin_kernel" not in given

        for code in (as_python(cell.text) for cell in cells if cell.kind == "code"):
            guarded = (s for s in ast.parse(code).body if ast.unparse(s).startswith("if PASTED"))
            assert not any("wl.check(" in ast.unparse(statement) for statement in guarded), name
    assert in_the_course >= {"07", "08", "09", "11", "12", "13", "14", "15", "29"}


def test_only_what_gives_something_away_is_left_out():
    notebooks, extras = contents.handout_texts(everything_in(["09"]))
    assert list(extras) == ["naive.py", "coalesced.py", "cpp.py", "handout.json"]
    assert "PASTE" not in text_of(*notebooks.values())
    assert "pipelined.py" in contents.handout_texts(everything_in(["09", "16"]))[1]


def test_the_hints_of_a_varied_exercise_say_that_they_are_for_the_warm_up():
    _, extras = contents.handout_texts(replace(everything_in(["07"]), variant_key="key"))
    hints = json.loads(extras["handout.json"])["hints"]
    assert {name for name in hints if "warm-up" in hints[name][0]} == {"matmul.coalesced"}


def test_hints_can_be_left_out():
    _, extras = contents.handout_texts(replace(everything_in(["07"]), hints=False))
    hints = json.loads(extras["handout.json"])["hints"].values()
    assert {step for steps in hints for step in steps} == {LEFT_OUT}


def test_a_colab_handout_carries_what_the_wheel_has_and_no_more(monkeypatch):
    monkeypatch.setattr(contents, "colab_text", lambda name, cells: cells)
    notebooks, extras = contents.handout_texts(everything_in(["09", "11"]), for_colab=True)
    for first, *rest in notebooks.values():
        package = package_in(first.text)
        kept = {name.removeprefix(ANSWERS) for name in package if name.startswith(ANSWERS)}
        assert kept == {"__init__.py", "naive.py", "coalesced.py", "cpp.py", "handout.json"}
        carried = (data.decode() for name, data in package.items() if "/exercises.py" not in name)
        everything = squeezed(text_of(rest) + "".join(carried))
        assert [each for each in answers("09") + answers("11") if each in everything] == []
    assert package[f"{ANSWERS}handout.json"].decode() == extras["handout.json"]


def test_a_handout_links_only_to_what_comes_with_it():
    notebooks, _ = contents.handout_texts(everything_in(["06", "07"]))
    text = text_of(c for c in notebooks["06_naive_matmul.ipynb"] if c.kind == "markdown")
    prose = re.sub(r"`[^`]*`", "", text)
    links = {link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if not link.startswith("http")}
    terms = {f"#{name}" for name in re.findall(r'<a name="([^"]+)"', text)}
    assert terms and links - terms <= notebooks.keys()
