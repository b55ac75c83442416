"""Put a handout on disk, and never over anybody's work."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.colab.wheel import zipped
from warplab.course.notebooks.ipynb import holds_work

FORMAT_VERSION = 1
FOLDER, ARCHIVE = "handout", "handout.zip"
_WRITTEN = ".handout-files.json"


def write_handout(files: Mapping[str, bytes], out: Path) -> list[Path]:
    """The folder and its zip. Gives the files in the folder that are no part of the handout."""
    wanted = {f"{FOLDER}/{name}": data for name, data in files.items()} | {ARCHIVE: zipped(files)}
    before = _written_before(out)

    def is_ours(name: str) -> bool:
        path = out / name
        if name in before and path.suffix == ".ipynb":
            return not holds_work(path)
        return path.is_file() and _digest(path.read_bytes()) == before.get(name)

    changing = {
        name: data
        for name, data in wanted.items()
        if not (out / name).is_file() or (out / name).read_bytes() != data
    }
    if worked_on := [str(out / n) for n in changing if (out / n).exists() and not is_ours(n)]:
        raise ValueError(
            f"Nothing was written, because somebody has changed {' and '.join(worked_on)}. Move"
            " or delete what you do not want replaced, and run this again."
        )
    (out / FOLDER).mkdir(parents=True, exist_ok=True)
    for name in before.keys() - wanted.keys():
        if Path(name).parent == Path(FOLDER) and (out / name).is_file() and is_ours(name):
            (out / name).unlink()
    for name, data in changing.items():
        write_whole(out / name, data)
    digests = {name: _digest(data) for name, data in wanted.items()}
    write_whole(out / _WRITTEN, json.dumps({"version": FORMAT_VERSION, "files": digests}).encode())
    present = sorted((out / FOLDER).iterdir())
    return [path for path in present if path.name not in files and not path.name.startswith(".")]


def _written_before(out: Path) -> dict[str, str]:
    """Without the list, every file counts as somebody's."""
    try:
        record = json.loads((out / _WRITTEN).read_bytes())
        return dict(record["files"]) if record["version"] == FORMAT_VERSION else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
