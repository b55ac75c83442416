"""Findings as plain text that is safe to paste in public."""

import getpass
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress

from warplab.doctor.findings import Finding

WIDTH = 100
_MARGIN = " " * 19
# Accounts that name nobody, and words that the report needs.
_NOBODY = {"root", "user", "admin", "learner", "lab", "labs", "warplab", "gpu", "cuda", "python"}
_SECRET_NAME = r"token|secret|passw|credential|api_?key|access_?key"
_SECRETS = (
    r"(?<=://)[^/\s]+(?=@)",
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|pypi-)[\w-]{16,}",
    r"(?<=Bearer )\S+",
)


def can_run(findings: Sequence[Finding]) -> bool:
    return all(finding.status != "FAIL" for finding in findings)


def as_report(findings: Sequence[Finding]) -> str:
    user = ""
    with suppress(Exception):  # a container's user may have no name
        user = getpass.getuser()

    def public(text: str) -> str:
        return redacted(text, os.path.expanduser("~"), user, os.environ)

    lines = []
    for finding in findings:
        lines += _wrapped(public(finding.text), f"{finding.status:6}{finding.topic:13}")
        lines += _wrapped(public(finding.cure), _MARGIN + "-> ")
        lines += [f"{_MARGIN}   {line}" for line in public(finding.command).splitlines()]
        details = public(finding.details).strip()
        lines += [f"      | {line}".rstrip() for line in details.splitlines()]
    return "\n".join([*lines, "", _conclusion(findings)])


def _wrapped(text: str, start: str) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _conclusion(findings: Sequence[Finding]) -> str:
    def topics(status: str) -> str:
        return ", ".join(dict.fromkeys(each.topic for each in findings if each.status == status))

    if not can_run(findings):
        return f"The course cannot run yet. Mend these, from the first: {topics('FAIL')}."
    if warned := topics("WARN"):
        return f"The course can run, but see: {warned}."
    return "The course can run."


def redacted(text: str, home: str, user: str, environment: Mapping[str, str]) -> str:
    """`~` and `${USER}` stand in, so that a command with a path in it still works."""
    text = re.sub(r"\x1b\[[\d;]*\w|[\x00-\x08\x0b-\x1f]", "", text)
    for name, value in environment.items():
        if len(value) >= 8 and re.search(_SECRET_NAME, name, re.IGNORECASE):
            text = text.replace(value, "***")
    text = re.sub("|".join(_SECRETS), "***", text)
    text = re.sub(rf"(?i)((?:{_SECRET_NAME})\w*=|[?&][\w-]*sig\w*=)[^\s&'\"]+", r"\1***", text)
    for folder in {home.rstrip("/"), os.path.realpath(home).rstrip("/")} - {""}:
        text = re.sub(rf"(?<![\w.-]){re.escape(folder)}(?![\w-])", "~", text)
    # WSL2 shows the Windows account too, and an environment may lie in somebody else's home.
    text = re.sub(r"(/home/|/Users/|\\Users\\)[^/\\\n]+(?=[/\\])", r"\1${USER}", text)
    if user and user.lower() not in _NOBODY:
        before = r"(?<![^\W_])" if len(user) > 2 else "(?<=/)"
        text = re.sub(rf"{before}{re.escape(user)}(?![^\W_])", "${USER}", text)
    # A path may hold bytes that are no text, which could not be printed.
    return text.encode(errors="backslashreplace").decode()
