"""A wheel of the running package, which needs neither a checkout nor a build tool."""

import base64
import hashlib
import io
import os
import zipfile
from collections.abc import Collection, Mapping
from importlib import metadata

from warplab.package_files import digest_of, package_files

ANSWERS = "warplab/answers/"
_WHEEL = "Wheel-Version: 1.0\nGenerator: warplab\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def files_without_answers() -> dict[str, bytes]:
    """By their paths in a wheel. The answers are the reference kernels and the hints."""
    kept = f"{ANSWERS}__init__.py"
    return {
        n: data for n, data in package_files().items() if n == kept or not n.startswith(ANSWERS)
    }


def zipped(
    files: Mapping[str, str | bytes],
    method: int = zipfile.ZIP_DEFLATED,
    executables: Collection[str] = (),
    comment: bytes = b"",
) -> bytes:
    """The same files give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = comment
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name in executables else 0o100644) << 16
            archive.writestr(entry, data, method)
    return buffer.getvalue()


def make_wheel(
    files: Mapping[str, bytes], method: int = zipfile.ZIP_DEFLATED, with_editor: bool = False
) -> tuple[str, bytes]:
    """Its file name and its bytes. `with_editor` adds what highlights C++ in JupyterLab."""
    installed = metadata.distribution("warplab")
    # pip keeps an installed copy of the same version, so other contents get another version.
    version = f"{installed.version.partition('+')[0]}+h{digest_of(files)[:8]}"
    described = installed.metadata
    headers = [f"Metadata-Version: 2.1\nName: warplab\nVersion: {version}"]
    for key in ("Summary", "Requires-Python", "Provides-Extra", "Requires-Dist"):
        headers += [f"{key}: {value}" for value in described.get_all(key) or []]
    info = f"warplab-{version}.dist-info"
    contents = {
        **files,
        f"{info}/METADATA": "\n".join([*headers, ""]).encode(),
        f"{info}/WHEEL": _WHEEL.encode(),
        f"{info}/entry_points.txt": (installed.read_text("entry_points.txt") or "").encode(),
    }
    if licence := installed.read_text("licenses/LICENSE"):
        contents[f"{info}/licenses/LICENSE"] = licence.encode()
    if with_editor:
        data_folder = f"warplab-{version}.data/data"
        contents |= {f"{data_folder}/{n}": data for n, data in _editor_files(installed).items()}
    record = [f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in contents.items()]
    contents[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    return f"warplab-{version}-py3-none-any.whl", zipped(contents, method)


def _editor_files(installed: metadata.Distribution) -> dict[str, bytes]:
    """By their paths in an environment."""
    paths = {path.as_posix().replace("../", ""): path for path in installed.files or []}
    return {
        name: path.read_binary()
        for name, path in paths.items()
        if name.startswith("share/jupyter/") and os.path.isfile(path.locate())
    }


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
