"""The folders that warplab writes to, and the progress file. Nothing here writes or mends."""

import os
import shutil
from pathlib import Path

from warplab.course.progress.file import NAME, is_turned_off
from warplab.course.progress.format import Achievements, Damaged, TooNew
from warplab.display import in_notebook, on_colab
from warplab.doctor.findings import Finding

ENOUGH_DISK_GB = 1


def why_unwritable(folder: Path) -> str:
    existing = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not existing.is_dir():
        return f"{existing} is not a folder"
    if not os.access(existing, os.W_OK | os.X_OK):
        return f"{existing} is read-only"
    if (free := shutil.disk_usage(existing).free / 1e9) < ENOUGH_DISK_GB:
        return f"the disk of {existing} has only {free:.2f} GB free"
    return ""


def judge_cache(folder: Path) -> Finding:
    if trouble := why_unwritable(folder):
        text = f"Compiled kernels may not be kept, which only costs time: {trouble}."
        return Finding("WARN", "Cache", text, "Mend that, or name another folder in WARPLAB_CACHE.")
    return Finding("ok", "Cache", f"{folder} can be written to, and has room.")


def judge_progress(path: Path) -> Finding:
    trouble = why_unwritable(path.parent)
    if not trouble and path.exists() and not os.access(path, os.R_OK | os.W_OK):
        trouble = f"{path} is read-only"
    try:
        if not trouble:
            statuses = Achievements.from_json(path.read_bytes()).exercises.values()
            passed = sum(status == "passed" for status in statuses)
            return Finding("ok", "Progress", f"{path} is sound. Exercises passed: {passed}.")
    except FileNotFoundError:
        return Finding("ok", "Progress", f"None is saved in {path.parent} yet, and it can be.")
    except OSError as error:
        trouble = f"{path} cannot be read ({error.strerror})"
    except Damaged as damage:
        cure = "The next check sets it aside, and restores the last save's copy if there is one."
        return Finding("WARN", "Progress", f"{path} is damaged: {damage}.", cure)
    except TooNew as error:
        cure = "Upgrade warplab from wherever you got it. Until then the file is left alone."
        return Finding("WARN", "Progress", f"{path} cannot be used: {error}.", cure)
    cure = "Mend that, or name another folder in WARPLAB_PROGRESS."
    return Finding("WARN", "Progress", f"Progress may not be saved: {trouble}.", cure)


def progress() -> list[Finding]:
    if in_notebook():
        from warplab.course.progress.saving import progress_folder, why_not_saved

        if not (folder := progress_folder()):
            return [Finding("note", "Progress", f"It is not saved, because {why_not_saved()}.")]
        findings = [judge_progress(folder / NAME)]
        if on_colab() and "MyDrive" not in folder.parts:
            text = "It is not in Google Drive, so it will vanish with this machine."
            findings.append(Finding("note", "Progress", text, "Tick USE_DRIVE in the first cell."))
        return findings
    if is_turned_off():
        return [Finding("note", "Progress", "WARPLAB_PROGRESS turns it off.")]
    chosen = os.environ.get("WARPLAB_PROGRESS", "").strip()
    # From a terminal, the notebooks may be here, in a checkout or where `warplab init` put them.
    folders = [Path(name, os.path.expanduser(chosen)) for name in (".", "labs", "warplab-labs")]
    paths = list(dict.fromkeys((folder / NAME).absolute() for folder in folders))
    return [judge_progress(path) for path in list(filter(os.path.exists, paths)) or paths[:1]]
