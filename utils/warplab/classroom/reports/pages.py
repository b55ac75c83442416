"""Whole HTML pages that fetch nothing and run nothing, and their file names."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from warplab.views.drawing.canvas import SANS
from warplab.views.drawing.colours import BLUE, GREY, INK, PAPER, RED, RULE
from warplab.views.drawing.html import Html, tag

_OPENING = '<!doctype html><html lang="en"><meta charset="utf-8"><!-- warplab report -->'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = f"""
body {{ background: {PAPER}; color: {INK}; font: 15px/1.5 {SANS}; max-width: 940px;
  margin: 24px auto; padding: 0 16px; overflow-wrap: break-word }}
h1 {{ font-size: 24px; margin-bottom: 4px }}
h2 {{ font-size: 19px; margin: 32px 0 6px; border-bottom: 1px solid {RULE} }}
h3 {{ font-size: 15px; margin: 20px 0 4px }}
p {{ margin: 6px 0 }}
section {{ margin: 18px 0 }}
a {{ color: {BLUE} }}
img {{ max-width: 100% }}
table {{ border-collapse: collapse; margin: 8px 0; font-size: 14px }}
th {{ color: {GREY}; font-weight: 500 }}
th, td {{ text-align: left; vertical-align: top; padding: 3px 20px 3px 0; max-width: 560px;
  border-bottom: 1px solid #eaeef2 }}
.scroll {{ overflow-x: auto }}
.number {{ text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }}
.quiet {{ color: {GREY} }}
.warning, .quoted {{ border-left: 5px solid {RULE}; padding: 6px 12px; margin: 8px 0;
  background: #f6f8fa; white-space: pre-wrap }}
.warning {{ border-color: {RED}; background: #fff6ef }}
.code {{ font-size: 12.5px; line-height: 1.4; background: #f6f8fa; padding: 8px 12px; margin: 8px 0;
  overflow: auto; max-height: 32em; tab-size: 4 }}
.columns {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(max(340px, 40%), 1fr));
  gap: 0 16px }}
.columns > * {{ min-width: 0 }}
body:has(.columns) {{ max-width: 1500px }}
@media print {{ .code {{ max-height: none; white-space: pre-wrap }} }}
.written {{ white-space: normal; overflow-x: auto }}
.written :is(h1, h2, h3) {{ font-size: 15px; margin: 6px 0; border: 0 }}
"""
_DEVICE_NAMES = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def listed(items: Iterable[Html]) -> Html:
    return Html(", ".join(items))


def write_page(path: Path, title: str, parts: Iterable[Html]) -> None:
    # A file's name may hold bytes that are no character.
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.write(
            f'{_OPENING}<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"{tag('title', title)}<style>{_STYLE}</style><body>{tag('h1', title)}\n"
        )
        file.writelines(f"{part}\n" for part in parts)
        file.write("</body></html>\n")


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING.encode()


def joined_words(name: str, joint: str) -> str:
    """With its combining marks, which are the vowels of Hindi, Thai and Tamil."""
    composed = unicodedata.normalize("NFC", name)
    kept = (
        c if c in ("-", joint) or unicodedata.category(c)[0] in "LMN" else " " for c in composed
    )
    return joint.join("".join(kept).split())


def page_names(students: Iterable[str]) -> list[str]:
    """Harmless in a shell, a link and a spreadsheet, and distinct where case is ignored."""
    names: dict[str, str] = {}
    for student in students:
        # 50 characters of any script fit the 255 bytes that a file's name may have.
        stem = joined_words(student, "_")[:50].strip("_-")
        stem = f"student_{stem}".rstrip("_") if not stem or _DEVICE_NAMES.fullmatch(stem) else stem
        name, copy = stem, 1
        while name.casefold() in names:
            copy += 1
            name = f"{stem}.{copy}"
        names[name.casefold()] = f"{name}.html"
    return list(names.values())
