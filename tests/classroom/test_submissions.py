import io
import json
import os
import stat
import struct
import tracemalloc
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from warplab.classroom.assignment import Assignment
from warplab.classroom.notebooks import NotebookError, read_notebook
from warplab.classroom.submissions.reading import read_hand_ins
from warplab.classroom.submissions.students import by_student

EXERCISES = {"06": ["matmul.naive"], "07": ["matmul.coalesced"], "08": ["matmul.cpp"]}
LAB_07 = Assignment("Lab 07", {"07": EXERCISES["07"]}, {"matmul.coalesced": 1})
TWO_LABS = Assignment("Two", {lab: EXERCISES[lab] for lab in ("06", "07")}, {})


def notebook(lab="07", typed="", work="pass", output="", markdown=(), metadata=True):
    code = [f'STUDENT_ID = "{typed}"', work, f'wl.check("{EXERCISES[lab][0]}", matmul)']
    cells = [{"cell_type": "code", "source": [source], "outputs": []} for source in code]
    cells[-1]["outputs"] = [{"output_type": "stream", "text": output}]
    cells += [{"cell_type": "markdown", "source": source} for source in markdown]
    about = {"warplab": {"lab": f"{lab}_topic"}} if metadata else {"colab": {}}
    return json.dumps({"cells": cells, "metadata": about, "nbformat": 4}, indent=1).encode()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive, warnings.catch_warnings(action="ignore"):
        for name, content in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, content)
    return data.getvalue()


def claiming(archive, size):
    """The archive, with every member declared to unpack to this size."""
    head, *entries = archive.split(b"PK\x01\x02")
    forged = [entry[:20] + struct.pack("<I", size) + entry[24:] for entry in entries]
    return b"PK\x01\x02".join([head, *forged])


@pytest.fixture
def find(tmp_path):
    def find(contents, assignment=LAB_07, **options):
        for name, data in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)
        paths = sorted({tmp_path / Path(name).parts[0] for name in contents})
        found = by_student(read_hand_ins(paths, assignment, **options), assignment)
        assert len({submission.student for submission in found}) == len(found)
        return {submission.student: submission for submission in found}

    return find


def outcomes(found):
    return {student: submission.outcome for student, submission in found.items()}


def test_canvas_names_give_the_student_and_lateness(find):
    download = {
        "onestudent_101_9001_07_coalescing-1.ipynb": notebook(typed="s1"),
        "twostudent_LATE_102_9002_lab_7_2_final.ipynb": notebook(),
        "twostudent_LATE_102_9003_report.pdf": b"%PDF",
        "threestudent_103_text.html": b"<p>",
        "LATE_anon_aB3dE_9004_lab.ipynb": notebook(),
        "namesake_104_9005_lab.ipynb": notebook(),
        "namesake_105_9006_lab.zip": zipped({"x/onestudent_101_9001_lab.ipynb": notebook()}),
    }
    found = find({"gpu_101_2026_submissions.zip": zipped(download)})
    assert outcomes(found) == {
        **dict.fromkeys(["onestudent", "twostudent", "anon_aB3dE"], "graded"),
        **dict.fromkeys(["namesake (104)", "namesake (105)"], "graded"),
        "threestudent": "unreadable",
    }
    assert found["onestudent"].identifiers == {"canvas": "101", "name": "onestudent", "typed": "s1"}
    assert {name for name in found if found[name].is_late} == {"twostudent", "anon_aB3dE"}
    assert "report.pdf is not a notebook" in found["twostudent"].reason


@pytest.mark.parametrize("joint", ["/", "_/", "_", "/work/"])
@pytest.mark.parametrize("is_unpacked", [False, True])
def test_moodle_names_give_the_student(find, joint, is_unpacked):
    own = {
        "lab.ipynb": notebook(),
        "__MACOSX/._lab.ipynb": b"\0",
        ".ipynb_checkpoints/lab-checkpoint.ipynb": notebook(work="older"),
    }
    download = {
        f"E\u0301tudiant Un_11_assignsubmission_file{joint}lab.ipynb": notebook(),
        f"Student Two_12_assignsubmission_file{joint}work.zip": zipped(own),
    }
    unpacked = {f"in/{name}": data for name, data in download.items()}
    found = find(unpacked if is_unpacked else {"GPU-Lab 07-55.zip": zipped(download)})
    assert outcomes(found) == {"Étudiant Un": "graded", "Student Two": "graded"}
    assert found["Student Two"].identifiers["moodle"] == "12"
    assert found["Student Two"].reason == ""


def test_the_id_cell_comes_before_the_stem(find):
    found = find(
        {
            "in/a.ipynb": notebook(typed=" s1 "),
            "in/a.pdf": b"%PDF",
            "in/b.v2.ipynb": notebook(),
            "in/c.ipynb.txt": notebook(typed="..."),
            "in/d_2026_12_25.ipynb": notebook(),
            "in/lab_7_2_e.ipynb": notebook(),
        }
    )
    assert list(found) == ["b.v2", "c", "d_2026_12_25", "lab_7_2_e", "s1"]


def test_folders_name_students_whose_files_keep_the_labs_name(find):
    found = find(
        {
            "in/student-01/07_coalescing.ipynb": notebook(),
            "in/student-01/pictures/plot.png": b"",
            "in/student-02/hw/Copy of 07_coalescing (1).ipynb": notebook(),
            "in/student-03.zip": zipped({"07_coalescing.ipynb": notebook()}),
        }
    )
    assert outcomes(found) == {f"student-0{n}": "graded" for n in (1, 2, 3)}
    assert list(find({"07_coalescing.ipynb": notebook()})) == ["07_coalescing"]
    own = zipped({"07_coalescing.ipynb": notebook()})
    assert list(find({"all/a.zip": own, "all/b.ipynb": notebook()})) == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp850"])
def test_names_in_an_archive_without_the_utf_8_flag(find, encoding):
    name = "élève".encode(encoding)
    archive = zipped({"Q" * len(name) + ".ipynb": notebook()}).replace(b"Q" * len(name), name)
    assert list(find({"all.zip": archive})) == ["élève"]


def test_a_name_on_disk_that_is_not_utf_8(find):
    assert list(find({os.fsdecode(b"in/\xe9l\xe8ve.ipynb"): notebook()})) == ["élève"]


def test_several_labs_are_normal_and_two_of_one_are_not(find):
    download = {
        "a_1_11_06.ipynb": notebook("06"),
        "a_1_12_07.ipynb": notebook(),
        "b_2_21_07.ipynb": notebook(),
        "b_2_22_07-1.ipynb": notebook(work="other"),
        "c_3_31_07.ipynb": notebook(),
        "c_3_32_07-1.ipynb": notebook(output="run again"),
        "c_3_33_06.ipynb": notebook("06")[:90],
    }
    found = find({"all.zip": zipped(download)}, TWO_LABS)
    assert outcomes(found) == {"a": "graded", "b": "duplicate", "c": "graded"}
    assert [n.lab for n in found["a"].notebooks] == ["06", "07"]
    assert "b_2_21_07.ipynb" in found["b"].reason and "b_2_22_07-1.ipynb" in found["b"].reason
    assert all(word in found["c"].reason for word in ["truncated", "lab 06", "graded once"])
    chosen = find({"all.zip": zipped(download)}, TWO_LABS, skip=["b_2_21_*"])["b"]
    assert chosen.notebooks[0].code[1] == "other"
    with pytest.raises(ValueError, match="No file to skip"):
        find({"all.zip": zipped(download)}, skip=["typo"])


def test_two_members_of_one_name_are_both_seen(find):
    archive = zipped([("a.ipynb", notebook()), ("a.ipynb", notebook(work="other"))])
    assert outcomes(find({"all.zip": archive})) == {"a": "duplicate"}


def test_a_missing_id_is_noted_only_if_a_variant_depends_on_it(find):
    files = {"a.ipynb": notebook(), "b.ipynb": notebook(typed="b")}
    found = find(files, replace(LAB_07, variant_key="key"))
    assert "no student id" in found["a"].reason
    assert found["b"].reason == find(files)["a"].reason == ""


@pytest.mark.parametrize("spelling", ["s1", "S 1"])
def test_a_shared_id_is_noted(find, spelling):
    ids = {"a_1_11": "s1", "b_2_21": spelling}
    found = find({f"in/{who}_lab.ipynb": notebook(typed=typed) for who, typed in ids.items()})
    assert ["also in another" in s.reason for s in found.values()] == [True, True]


@pytest.mark.parametrize(
    ("name", "data", "outcome", "reason"),
    [
        ("a.ipynb", b"", "unreadable", "is empty"),
        ("x.ipynb", notebook(typed="a")[:-40], "unreadable", "truncated"),
        ("a.ipynb", b"<!DOCTYPE html>", "unreadable", "web page"),
        ("a.ipynb", b'{"cells": [3]}', "unreadable", "damaged"),
        ("a.ipynb", b"[]", "unreadable", "no list of cells"),
        ("a.ipynb", b'{"a":' * 50_000, "unreadable", "nested too deeply"),
        ("a.ipynb", b"[" + b"[]," * 2_100_000, "refused", "values"),
        ("a.ipynb", notebook(work="#" * 1_000_001), "refused", "characters of code"),
        ("a.py", b"print()", "unreadable", "not a notebook"),
        ("a.tar.gz", b"", "unreadable", "no zip"),
        ("a.ipynb", notebook("08"), "wrong lab", "is lab 08, but the assignment is lab 07"),
        ("a.ipynb", b'{"cells": []}', "wrong lab", "checks no exercise"),
        ("a.zip", zipped({"a.ipynb": notebook()})[:-30], "unreadable", "truncated"),
        ("a.zip", zipped({}), "unreadable", "is empty"),
        ("a.zip", zipped({"../a.ipynb": notebook()}), "refused", "leads out"),
        ("a.zip", zipped({"x\\..\\..\\a.ipynb": notebook()}), "refused", "leads out"),
        ("a.zip", zipped({"/a.ipynb": notebook()}), "refused", "leads out"),
        ("a.zip", zipped({"C:\\a.ipynb": notebook()}), "refused", "leads out"),
        ("a.zip", zipped({"a.ipynb": notebook()}, zipfile.ZIP_BZIP2), "refused", "Deflate"),
        ("a.zip", zipped({"a.zip": zipped({"b": ""})}), "refused", "inside a student's"),
        ("a.zip", claiming(zipped({"a.ipynb": notebook()}), 2**31), "refused", "limit of 256"),
        ("a.zip", claiming(zipped({"a.ipynb": notebook()}), 9), "unreadable", "damaged"),
        ("a.zip", zipped({str(n): "" for n in range(2001)}), "refused", "2,000 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_reason_and_stops_nobody(find, name, data, outcome, reason):
    found = find({"all.zip": zipped({name: data, "b.ipynb": notebook(), "c.ipynb": notebook()})})
    assert outcomes(found) == {"a": outcome, "b": "graded", "c": "graded"}
    assert reason in found["a"].reason
    assert not found["a"].notebooks


def test_links_are_refused(find, tmp_path):
    link = zipfile.ZipInfo("lab.ipynb")
    link.external_attr = stat.S_IFLNK << 16
    (tmp_path / "in").mkdir()
    (tmp_path / "in/b.ipynb").symlink_to("c.ipynb")
    found = find({"in/a.zip": zipped([(link, "c.ipynb")]), "in/c.ipynb": notebook()})
    assert outcomes(found) == {"a": "refused", "b": "refused", "c": "graded"}


@pytest.mark.parametrize(
    ("count", "size", "reason"),
    [(1, 2**31, "64 MB for one"), (20, 2**26, "100 times"), (200, 2**26, "limit of 8,192")],
)
def test_a_class_archive_past_its_size_is_refused_unread(find, count, size, reason):
    archive = claiming(zipped({f"{n}.ipynb": notebook() for n in range(count)}), size)
    (row,) = find({"all.zip": archive}).values()
    assert row.outcome == "refused" and reason in row.reason


def test_a_folder_of_the_teachers_own_is_left_out(find, tmp_path):
    contents = {"in/a.ipynb": notebook(), "in/results/grades.csv": b""}
    assert list(find(contents, leave_out=[tmp_path / "in/results"])) == ["a"]


def test_a_missing_or_empty_path_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="no file or folder"):
        read_hand_ins([tmp_path / "absent"], LAB_07)
    with pytest.raises(ValueError, match="no submission"):
        read_hand_ins([tmp_path], LAB_07)


def test_memory_does_not_grow_with_saved_outputs(tmp_path):
    data = notebook(output="x" * 2**20)
    (tmp_path / "all.zip").write_bytes(zipped({f"s{n}.ipynb": data for n in range(30)}))
    tracemalloc.start()
    try:
        found = by_student(read_hand_ins([tmp_path / "all.zip"], LAB_07), LAB_07)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(found) == 30
    assert peak < 8 * len(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_notebook_as_other_editors_save_it(encoding):
    data = notebook(typed="é1", work="a\r\nb\ud800", metadata=False).decode().encode(encoding)
    read = read_notebook("a.ipynb", data)
    assert (read.lab, read.student_id, read.code[1]) == ("07", "é1", "a\nb?")


def test_cells_pasted_into_another_labs_notebook_count_as_their_own_lab():
    data = notebook().replace(b"07_topic", b"06_topic")
    assert read_notebook("a.ipynb", data, LAB_07.labs).lab == "07"


def test_every_lab_is_known_without_its_metadata():
    labs = sorted((Path(__file__).parents[2] / "labs").glob("*.ipynb"))
    assert labs
    for path in labs:
        data = json.dumps({"cells": json.loads(path.read_bytes())["cells"]}).encode()
        assert read_notebook(path.name, data).lab == path.name[:2]


def test_written_answers_are_gathered_by_question():
    markdown = [
        "<!-- answer: why -->\n*Your answer.*",
        "<!-- answer: how -->\nBy sectors. ![](data:image/png;base64,AAAA)",
        ["<!-- answer: how -->\n", "And by warps."],
    ]
    read = read_notebook("a.ipynb", notebook(markdown=markdown))
    assert read.explanations == {"how": "By sectors. ![](picture)\n\nAnd by warps."}


def test_every_truncation_is_called_one():
    data = notebook(typed="é")
    for length in range(1, len(data)):
        with pytest.raises(NotebookError, match="truncated"):
            read_notebook("a.ipynb", data[:length])
