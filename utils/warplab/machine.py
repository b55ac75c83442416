"""What the operating system refuses, in words that say what to do about it."""

import errno
import os
import sysconfig
import tempfile
import traceback

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<frozen")
_SPACE = "Free some space on that disk."
_RIGHTS = "Use a folder that you may read and write."
_CURES = {
    errno.ENOSPC: _SPACE,
    errno.EDQUOT: _SPACE,
    errno.EFBIG: "Raise the limit on the size of files, which `ulimit -f` shows.",
    errno.EROFS: _RIGHTS,
    errno.EACCES: _RIGHTS,
    errno.EPERM: _RIGHTS,
    errno.ENOENT: "Check that its folder exists. If a program is missing, run wl.doctor().",
    errno.ENOMEM: (
        "The emulator keeps a GPU's arrays in this machine's memory. Use smaller arrays, or shut"
        " down other notebooks."
    ),
    errno.EMFILE: "Close some files, or restart the notebook's kernel.",
    errno.ENFILE: "Close some programs.",
    errno.EAGAIN: "Too many processes are running. Shut down other notebooks.",
    errno.EPIPE: "Whatever was reading the output has stopped.",
    errno.ENOTCONN: "A mounted drive has lost its connection. Mount it again.",
}
_OF_A_FOLDER = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOENT)


class ShownBriefly(Exception):
    """IPython shows its message in place of a traceback through warplab's own frames."""

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


class MachineError(OSError, ShownBriefly):
    """This machine lacks something, such as disk space or memory. The kernel is not at fault."""

    def __str__(self) -> str:
        return str(self.args[0])


def explained(error: OSError, task: str = "", path: object = None) -> MachineError:
    """`task` completes "warplab could not ...", and `path` is where, if the error does not say."""
    if isinstance(error, MachineError):
        return error
    path = error.filename if isinstance(error.filename, str | os.PathLike) else path
    cure = _CURES.get(error.errno or 0, "wl.doctor() examines the installation.")
    if error.errno == errno.ENOENT and not _has_working_folder():
        cure = "The working folder has been deleted. Change to another, as with %cd."
    elif error.errno in _OF_A_FOLDER and (variable := _variable_for(str(path))):
        cure = f"To use another folder, set {variable} and start again."
    where = f" ({path})" if path else ""
    cause = error.strerror or str(error)
    found = MachineError(f"warplab could not {task or _task(error)}: {cause}{where}.\n{cure}")
    found.errno = error.errno
    return found


def is_ours(error: BaseException) -> bool:
    """Whether warplab made the call that failed. The learner's own errors are left as they are."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if str(frame.f_globals.get("__name__")).partition(".")[0] == "warplab":
            return True
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            break
    return False


def _task(error: OSError) -> str:
    if error.errno == errno.ENOMEM:
        return "get enough memory"
    return "use a file" if error.filename else "go on"


def _variable_for(path: str) -> str | None:
    """The one that moves the folder in which `path` lies."""
    triton = os.environ.get("TRITON_CACHE_DIR")
    if "/.triton" in path or (triton and path.startswith(triton)):
        return "TRITON_CACHE_DIR"
    # tempfile names its own files and folders so.
    own = f"{tempfile.tempdir}{os.sep}{tempfile.gettempprefix()}"
    return "TMPDIR" if path.startswith(own) or path == tempfile.tempdir else None


def _has_working_folder() -> bool:
    try:
        os.getcwd()
    except OSError:
        return False
    return True
