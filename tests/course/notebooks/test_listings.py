import re
from dataclasses import replace
from pathlib import Path

import pytest

from support.notebooks import ROOT
from warplab.course.catalogue import COURSE, Lab, read_labs
from warplab.course.notebooks.generate import LABS, generated_files
from warplab.course.notebooks.listings import readme_with_table, with_listings
from warplab.course.notebooks.source import LabSource

*_, LAST = OLD = list(COURSE.labs.values())
NEW = Lab("99_new", "A new lab", LAST.part, r"a \1 and more", "do something new")


def listed(new):
    paths = [ROOT / f"solutions/{lab.name}.py" for lab in OLD]
    sources = {path: path.read_text("utf-8") for path in paths} | {Path("99_new.py"): "# %%\n"}
    once = with_listings(sources, [*OLD, new])
    assert with_listings(once, [*OLD, new]) == once
    return {path.stem: text for path, text in once.items() if text != sources[path]}


def test_a_new_lab_gets_a_row_on_the_map_and_a_link_from_the_lab_before():
    changed = listed(NEW)
    assert set(changed) == {OLD[0].name, LAST.name}
    assert (
        f"{LAST.learn_to} |\n# | [99_new](99_new.ipynb) | do something new |\n#\n"
        in changed[OLD[0].name]
    )
    *_, link = LabSource.parse(LAST.name, changed[LAST.name]).cells
    assert link.text == "Next is [lab 99](99_new.ipynb): A new lab." and link.kind == "markdown"


def test_a_new_part_gets_a_table_after_the_others():
    text = listed(replace(NEW, part="IX. More"))[OLD[0].name]
    assert f"{LAST.learn_to} |\n#\n# **IX. More**\n#\n# | Lab |" in text
    assert re.findall(r"\| \[(\w+)\]\(", text) == [lab.name for lab in [*OLD[1:], NEW]]


def test_the_readme_gains_one_row():
    readme = (ROOT / "README.md").read_text("utf-8")
    row = "| [99 A new lab](labs/99_new.ipynb) | a \\1 and more |\n"
    before, found, after = readme_with_table(readme, [*OLD, NEW]).partition(row)
    assert found and before + after == readme and before.endswith(f"{LAST.topics} |\n")


def describe(folder, name, text='title = "A"\npart = "B"\ntopics = "C"\n'):
    (folder / name).mkdir(parents=True)
    (folder / name / "lab.toml").write_text(text)


@pytest.mark.parametrize(("text", "named"), [('titel = "A"', "titel"), ("title = A", "line 1")])
def test_a_mistake_in_a_description_names_its_file(tmp_path, text, named):
    describe(tmp_path, "lab01_a", text)
    with pytest.raises(ValueError, match=f"lab01_a/lab.toml is not valid: .*{named}"):
        read_labs(tmp_path)


def test_two_labs_cannot_share_a_number(tmp_path):
    for name in ("lab01_a", "lab01_b"):
        describe(tmp_path, name)
    with pytest.raises(ValueError, match="01_a and 01_b have the same number"):
        read_labs(tmp_path)


def test_a_source_without_a_description_is_refused(tmp_path):
    describe(tmp_path / LABS, "lab01_a")
    (tmp_path / "solutions").mkdir()
    for name in ("01_a", "02_b"):
        (tmp_path / f"solutions/{name}.py").write_text("# %%\n")
    with pytest.raises(ValueError, match=r"lab02_b/lab\.toml"):
        generated_files(tmp_path)
