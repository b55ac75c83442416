"""Run an unmodified Python program on the emulator, as `python` would run it on a GPU."""

import builtins
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from unittest.mock import patch

from warplab.errors import KernelError
from warplab.numba_bridge.compatibility import brief, unmodified_program
from warplab.runtime.backend import current_gpu, in_use, start, whenever_emulating
from warplab.runtime.frontends.triton_device import offer_driver
from warplab.runtime.sanitizer.journal import record_error
from warplab.runtime.torch_cuda.offering import offer_cuda

_STARTUP = str(Path(__file__).with_name("startup"))
_OUR_FILES = (__file__, runpy.__file__, "<frozen runpy>")

_until_exit = ExitStack()


@contextmanager
def emulating(gpu: str | None) -> Iterator[str]:
    """For this process and those that it starts. Gives the set-up line."""
    line = start(gpu, "emulator")
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    inherited = {
        "WARPLAB_BACKEND": "emulator",
        "WARPLAB_GPU": str(current_gpu().file or current_gpu().name),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, [_STARTUP, *folders]))),
    }
    with patch.dict(os.environ, inherited), unmodified_program(), ExitStack() as stack:
        offer_devices(stack)
        yield line


def offer_devices(stack: ExitStack) -> None:
    """PyTorch's cuda device and Triton's driver, while the emulator is in use.

    It ends when `stack` closes.
    """
    wanted = [stack.enter_context(ExitStack())]
    stack.callback(wanted.clear)

    def offer(until_switched: ExitStack) -> None:
        if wanted and offer_cuda(wanted[0]):
            offer_driver(wanted[0])
            until_switched.callback(wanted[0].close)

    if not in_use():
        offer(ExitStack())
    whenever_emulating(offer)


def emulate_until_exit(gpu: str | None) -> str:
    """A program's threads and exit handlers may launch kernels after its last line."""
    return _until_exit.enter_context(emulating(gpu))


def offer_cuda_until_exit() -> None:
    """For a child process that has imported warplab itself, and so chooses its own backend."""
    offer_devices(_until_exit)


def run_program(target: str, arguments: Sequence[str], is_module: bool, gpu: str | None) -> int:
    """Gives the exit status, unless the program raises SystemExit."""
    if not is_module and not os.path.exists(target):
        raise FileNotFoundError(f"there is no script named {target}")
    print(emulate_until_exit(gpu), file=sys.stderr, flush=True)
    sys.argv = [target, *arguments]
    if not sys.flags.safe_path:
        del sys.path[0]
    try:
        (_run_module if is_module else _run_script)(target)
    except KernelError as error:
        sys.stdout.flush()
        print(f"{type(error).__name__}: {brief(error)}", file=sys.stderr)
        record_error(error)
        return 1
    except Exception as error:
        traceback = _from_the_program(error.__traceback__)
        if traceback is None and isinstance(error, ImportError):
            print(f"warplab: {error}", file=sys.stderr)
        else:
            sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return 1
    return 0


def _run_module(name: str) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, os.getcwd())
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_script(path: str) -> None:
    if os.path.isdir(path):
        runpy.run_path(path, run_name="__main__")
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    # Not runpy, which leaves __file__ relative and takes __main__ away again at the end.
    absolute = os.path.abspath(path)
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", absolute)
    vars(main).update(__file__=absolute, __loader__=loader, __builtins__=builtins)
    exec(compile(Path(path).read_bytes(), absolute, "exec"), vars(main))


def _from_the_program(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_code.co_filename in _OUR_FILES:
        traceback = traceback.tb_next
    return traceback
