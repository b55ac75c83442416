import subprocess
import sys
from dataclasses import replace

import pytest

import warplab as wl
from warplab.colab.wheel import package_files
from warplab.course.catalogue import COURSE, use_catalogue


def loaded_by(code):
    script = f"import sys; from warplab.course.catalogue import *; {code}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_the_descriptions_are_read_without_numba_or_any_labs_code():
    loaded = loaded_by("assert '24' in labs_that_use('triton')")
    assert [name for name in loaded if name.startswith(("numba", "warplab.course.labs."))] == []


def test_a_labs_code_is_imported_when_it_is_asked_for():
    loaded = loaded_by("COURSE.exercise('start.square')")
    assert [name for name in loaded if name.endswith((".exercises", ".diagrams"))] == [
        "warplab.course.labs.lab00_start_here.exercises"
    ]


def test_another_catalogue_leaves_the_courses_as_it_was():
    use_catalogue(replace(COURSE, hints={"start.square": ["One.", "Two.", "Three."]}))
    assert wl.hint("start.square", 1).text == "One."
    use_catalogue(COURSE)
    assert wl.hint("start.square", 1).text != "One."


@pytest.mark.parametrize("kind", ["exercises", "goals", "diagrams"])
def test_no_two_labs_use_one_name(kind):
    names = [name for lab in COURSE.labs.values() for name in getattr(lab, kind)]
    assert len(set(names)) == len(names) > 0


def test_every_lab_is_described_in_full_and_each_part_is_in_one_piece():
    first, *others = labs = list(COURSE.labs.values())
    assert first.title and all(all((a.title, a.part, a.topics, a.learn_to)) for a in others)
    parts = [lab.part for lab in labs]
    assert parts == sorted(parts, key=parts.index)


def test_the_wheel_for_colab_and_handouts_has_every_description():
    wanted = {f"warplab/course/labs/lab{lab.name}/lab.toml" for lab in COURSE.labs.values()}
    assert wanted <= package_files().keys()
