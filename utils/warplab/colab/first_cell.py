"""The cell that installs warplab. Colab shows it as a form, with its code folded away."""

import base64
import lzma
import zipfile
from collections.abc import Mapping, Sequence

from warplab.colab.wheel import make_wheel
from warplab.course.notebooks.source import Cell
from warplab.workspace.kinds import COLAB_TITLE

# Editors are slow on very long lines, and on very many.
_LINE = 2000
_END = "# End of warplab's set-up."
"""The grader knows the cell by its title and by this, so neither may change."""
_METADATA = {"cellView": "form", "jupyter": {"source_hidden": True}}
_ABOUT = (
    "# @markdown Run this first. Each Colab notebook gets a fresh machine, so this installs the"
    " course each time: allow 15 seconds on a GPU runtime, and one to two minutes on a CPU runtime."
    " Where warplab is present, it installs nothing.\n"
)
_DRIVE = """\
# @markdown
# @markdown Your progress vanishes with the machine unless it is kept in Google Drive. Tick this \
in every lab to keep it, and to see your results from earlier labs. Google will ask you for access.
USE_DRIVE = False  # @param {type: "boolean"}

if USE_DRIVE:
    try:
        from google.colab import drive

        drive.mount(f"{get_ipython().starting_dir}/drive")
    except Exception as error:
        print(f"Drive is not connected ({error}). The lab works without it.")
"""
_INSTALL = """

def _set_up_warplab(large_libraries, source=None, name=None, packed=None):
    import base64, importlib.util, lzma, pathlib, subprocess, sys, tempfile, zipfile

    # A folder that is only called warplab has no origin.
    if getattr(importlib.util.find_spec("warplab"), "origin", None):
        return
    print("Installing warplab.", flush=True)
    try:
        with tempfile.TemporaryDirectory() as folder:
            if source:
                pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-input", "--no-deps"]
                command = [*pip, "--wheel-dir", folder, source]
                subprocess.run(command, check=True, capture_output=True, text=True)
            else:
                pathlib.Path(folder, name).write_bytes(lzma.decompress(base64.b64decode(packed)))
            (wheel,) = pathlib.Path(folder).glob("*.whl")
            with zipfile.ZipFile(wheel) as archive:
                exec(archive.read("warplab/colab/installing.py"), installer := {})
            installer["install"](wheel, large_libraries)
    except Exception as error:
        cause = getattr(error, "stderr", None) or f"{type(error).__name__}: {error}"
        stop = RuntimeError(
            f"warplab is not installed, so the lab cannot run yet.\\n\\n{cause.strip()}\\n\\n"
            "If the connection failed, run this cell again. If not, get a new copy of the notebook."
        )
        stop._render_traceback_ = lambda: [str(stop)]
        raise stop from None


"""


def carried(files: Mapping[str, bytes]) -> str:
    """The cell's arguments for a package that travels in it."""
    # Compressed as a whole, it is a third smaller than file by file.
    name, wheel = make_wheel(files, zipfile.ZIP_STORED)
    text = base64.b64encode(lzma.compress(wheel, preset=4)).decode()
    lines = "\n".join(text[start : start + _LINE] for start in range(0, len(text), _LINE))
    return f'name={name!r}, packed="""\n{lines}\n"""'


def fetched(requirement: str) -> str:
    """The cell's arguments for a package that pip fetches."""
    return f"source={requirement!r}"


def first_cell(package: str, large_libraries: Sequence[str], offers_drive: bool = True) -> Cell:
    """`package` is what `carried` or `fetched` gives."""
    title = f'{COLAB_TITLE} {{ display-mode: "form" }}\n'
    call = f"_set_up_warplab({list(large_libraries)!r}, {package})\n"
    return Cell("code", title + _ABOUT + _DRIVE * offers_drive + _INSTALL + call + _END, _METADATA)


def without_set_up(code: str) -> str:
    """Whatever somebody has written above or below it in the cell stays."""
    before, _, rest = code.partition(COLAB_TITLE)
    _, end, after = rest.partition(_END)
    return before + after if end else code
