"""The script that `isolation` starts. It is run by its path, so that warplab is not imported."""

import dataclasses
import faulthandler
import importlib
import json
import os
import sys
import traceback
from typing import Any


def _take(step: str) -> dict[str, Any]:
    module, _, function = step.partition(":")
    try:
        loaded = importlib.import_module(module)
        findings = getattr(loaded, function)() if function else []
        return {"rows": [dataclasses.asdict(finding) for finding in findings]}
    except BaseException as error:
        parts = traceback.format_exception(error)
        ours = (__file__, "<frozen importlib", importlib.__file__ or "")
        details = "".join(part for part in parts if not any(name in part for name in ours))
        first_line = str(error).strip().partition("\n")[0]
        return {
            "error": f"{type(error).__name__}: {first_line}",
            "details": details,
            "missing": error.name or "" if isinstance(error, ModuleNotFoundError) else "",
        }


def main(results: str, seconds: str, *steps: str) -> None:
    faulthandler.enable()
    with open(results, "w", buffering=1) as file:
        for step in steps:
            # So that the output holds only what the step that ended the process wrote.
            sys.stdout.flush()
            os.ftruncate(2, 0)
            os.lseek(2, 0, os.SEEK_SET)
            # Its thread needs no GIL, so it fires even in a call that never returns.
            faulthandler.dump_traceback_later(float(seconds), exit=True)
            print(json.dumps({"step": step, **_take(step)}), file=file)
    os._exit(0)  # a library may hang as it shuts down


if __name__ == "__main__":
    main(*sys.argv[1:])
