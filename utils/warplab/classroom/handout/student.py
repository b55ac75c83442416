"""What the first and last cells of a handout call."""

import os
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from warplab.classroom.handout.record import find_handout
from warplab.classroom.variants.draw import normal_id
from warplab.colab.front_end import open_notebook
from warplab.course.catalogue import current_catalogue, use_catalogue
from warplab.display import in_notebook


def start(student_id: object, handout: str) -> None:
    """Bring in the assignment's hints and GPU file, and the exercises of a teacher's own labs."""
    try:
        found = find_handout(Path(), handout)
    except ValueError as error:
        # A grader has no handout.json, and is told of the exercises in its own way.
        print(error)
        return
    found.assignment.for_student(None).put_in_force()
    if found.assignment.gpu_file:
        path = Path(_folder().name, "gpu.toml")
        path.write_text(found.assignment.gpu_file, "utf-8")
        os.environ["WARPLAB_GPU"] = str(path)
    use_catalogue(replace(current_catalogue(), hints=found.hints))
    if isinstance(student_id, str) and normal_id(student_id):
        print(f"{found.assignment.title}, for {student_id.strip()}.")
    else:
        print("Put your id in the cell above, in quotes, and run both cells again.")


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="warplab-handout-")


def check_saved(file_name: str, handout: str) -> None:
    """Grade this notebook's saved file, and print its points."""
    # The grader runs this cell too, and not in a notebook.
    if not in_notebook():
        return
    from warplab.classroom.handout.handin import check_handin

    # Jupyter says what the file is called, in case it has been renamed.
    paths = [Path(Path(os.environ.get("JPY_SESSION_NAME", "")).name), Path(file_name)]
    with tempfile.TemporaryDirectory() as folder:
        if text := open_notebook():
            paths = [Path(folder, paths[-1].name)]
            paths[0].write_text(text)
        path = next((path for path in paths if path.suffix == ".ipynb" and path.is_file()), None)
        if path is None:
            print(
                f"There is no {file_name} in {Path.cwd()}. Put this notebook's file name in the"
                " line above. On Colab, download the notebook first, and upload it under Files."
            )
            return
        try:
            print(check_handin([path], find_handout(Path(), handout).assignment).text)
        except (ValueError, OSError) as error:
            print(error)
