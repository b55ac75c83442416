"""From labs or settings to a handout."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from warplab.classroom.assignment import Assignment, named_gpu
from warplab.classroom.handout.contents import handout_files
from warplab.classroom.handout.untouched import require_not_started
from warplab.classroom.handout.writing import ARCHIVE, FOLDER, write_handout
from warplab.classroom.settings.labs import AssignedLab, find_lab, read_text
from warplab.classroom.settings.reading import FILE_NAME, load_assignment
from warplab.classroom.settings.template import first_settings
from warplab.wording import counted
from warplab.workspace.kinds import is_for_colab

GPU_FILE = "gpu.toml"


def assign_labs(
    entries: Sequence[str], out: Path, gpu: str | None = None, for_colab: bool = False
) -> str:
    """Write settings if `out` has none, and the handout. Says what was done."""
    labs: dict[str, AssignedLab] = {}
    for entry in entries:
        path = Path(entry).absolute()
        if path.suffix == ".py" and path.is_relative_to(out.absolute()):
            entry = path.relative_to(out.absolute()).as_posix()
            labs[entry] = find_lab(entry, out)
        elif path.suffix == ".py":
            labs[path.name] = find_lab(path.name, path.parent)
        else:
            lab = find_lab(entry, out)
            labs[lab.number] = lab
    labs = dict(sorted(labs.items(), key=lambda item: item[1].number))
    settings, notes = out / FILE_NAME, []
    gpu, gpu_file = named_gpu(gpu) if gpu else (None, None)
    if settings.exists():
        existing = load_assignment(settings)
        if list(existing.labs) != [lab.number for lab in labs.values()] or (
            gpu and (gpu, gpu_file) != (existing.gpu, existing.gpu_file)
        ):
            raise ValueError(
                f"{settings} already sets lab {', '.join(existing.labs)} on the {existing.gpu}."
                " Edit it, or choose another folder with --out."
            )
    own = {out / name: text for lab in labs.values() for name, text in lab.files.items()}
    if gpu_file and not settings.exists():
        own[out / GPU_FILE] = gpu_file
    for path, text in own.items():
        if path.exists() and read_text(path) != text:
            raise ValueError(
                f"{path} differs from the file that you named. The assignment uses that copy:"
                " edit it, or delete it to have it copied again."
            )
    new = {path: text for path, text in own.items() if not path.exists()}
    notes += [f"Copied {path}. Make any change to that copy." for path in new]
    if not settings.exists():
        new[settings] = first_settings(labs, GPU_FILE if gpu_file else gpu)
        again = f"warplab assign {shlex.quote(str(settings))}"
        notes.append(f"Wrote {settings}. To change it, edit it and run: {again}")
    out.mkdir(parents=True, exist_ok=True)
    for path, text in new.items():
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    try:
        return "\n".join([*notes, assign_settings(settings, for_colab=for_colab)])
    except ValueError:
        # The teacher will mend the original, which a copy left here would then contradict.
        for path in new:
            path.unlink()
        raise


def assign_settings(settings: Path, out: Path | None = None, for_colab: bool = False) -> str:
    """The handout goes beside the settings, unless `out` is given. One for Colab stays so."""
    assignment = load_assignment(settings)
    out = out or (settings if settings.is_dir() else settings.parent)
    earlier = filter(Path.is_file, (out / FOLDER).glob("*.ipynb"))
    stays = not for_colab and any(is_for_colab(path.read_bytes()) for path in earlier)
    for_colab = for_colab or stays
    files = handout_files(assignment, for_colab)
    require_not_started(assignment, files)
    others = write_handout(files, out)
    return "\n".join(
        [
            _overview(assignment),
            *[f"It is for Colab, like the last. For a plain one, delete {out / FOLDER}."] * stays,
            *(f"{path} is no part of the handout, and is not in the zip." for path in others),
            f"Give students {out / ARCHIVE}, which holds what is in {out / FOLDER}. Keep the"
            " settings to yourself."
            + " On Colab each notebook works alone, so you can share just those."
            * for_colab,
        ]
    )


def _overview(assignment: Assignment) -> str:
    counts = {"exercise": len(assignment.points), "written question": len(assignment.questions)}
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    return (
        f"{assignment.title}: {' and '.join(parts)} for {assignment.max_score:g} points, on the"
        f" {assignment.gpu}, with{'' if assignment.hints else 'out'} hints and"
        f" with{'' if assignment.variant_key else 'out'} variants."
    )
