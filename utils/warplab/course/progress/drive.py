"""Make Colab upload the progress file to Google Drive.

A write to a mounted Drive goes to the machine's own disk, and is uploaded later. The only call in
google/colab/drive.py that waits for the upload also unmounts Drive, so it is mounted again.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from warplab.course.progress.file import ProgressFile
from warplab.display import on_colab

WAIT_SECONDS = 120
PROCESSES = "[0-9]*"
"""Their folders in /proc."""
_TOPS = ("MyDrive", "My Drive", "Shareddrives")
_DRIVES_OWN = "/opt/google/drive/"
_LATER = "Drive uploads it in its own time. Before you disconnect, run wl.progress() again."


def upload(file: ProgressFile | None) -> None:
    """If it lies in Drive, and has changed. Whatever goes wrong is said, and the lab goes on."""
    if not (file and file.awaits_upload and on_colab() and (mount := _mount_of(file.path))):
        return
    if user := next(_users_of(mount), None):
        print(f"warplab: your progress may not be in Drive yet, because {user}. {_LATER}")
        return
    print("warplab: uploading your progress to Drive.", flush=True)
    folder = _link(Path("/proc/self/cwd"))
    is_inside = _is_inside(folder, mount)
    drive = None
    try:
        drive = import_module("google.colab").drive
        if is_inside:
            os.chdir(mount.parent)
        drive.flush_and_unmount(timeout_ms=1000 * WAIT_SECONDS)
    except Exception as error:
        print(f"warplab: the upload did not finish ({error}). {_LATER}")
    else:
        file.awaits_upload = False
        print("warplab: your progress is in Drive.")
    finally:
        # After an interrupt too.
        if drive and not _is_mounted(mount):
            _mount_again(drive, mount)
        if is_inside:
            with suppress(OSError):
                os.chdir(folder)


def _mount_again(drive: Any, mount: Path) -> None:
    # Never with force_remount, which kills Drive's process with whatever it has yet to upload.
    try:
        drive.mount(str(mount))
    except Exception as error:
        print(
            f"warplab: Drive is not connected now ({error}). To connect it, run the first cell"
            " with USE_DRIVE ticked. What you pass until then is carried over."
        )


def _mount_of(path: Path) -> Path | None:
    parents = Path(os.path.realpath(path)).parents
    return next((each.parent for each in reversed(parents) if each.name in _TOPS), None)


def _is_mounted(mount: Path) -> bool:
    return any(os.path.isdir(mount / top) for top in _TOPS)


def _is_inside(path: str, mount: Path) -> bool:
    return f"{path}/".startswith(f"{mount}/")


def _link(path: Path) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _users_of(mount: Path) -> Iterator[str]:
    """What unmounting would break, as it completes "because ..."."""
    for process in Path("/proc").glob(PROCESSES):
        if _DRIVES_OWN in _link(process / "exe"):
            continue
        # It may end while it is looked at.
        with suppress(OSError):
            paths = [_link(each) for each in (process / "fd").iterdir()]
            mapped = (process / "maps").read_text(errors="replace").splitlines()
            paths += [line[line.find("/") :] for line in mapped]
            yield from (f"{path} is open" for path in paths if _is_inside(path, mount))
        is_other = process.name != str(os.getpid())
        if is_other and _is_inside(folder := _link(process / "cwd"), mount):
            yield f"another program is working in {folder}"
