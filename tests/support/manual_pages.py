"""Read the README, CONTRIBUTING.md and docs/: their examples, commands, links and headings."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from support.notebooks import ROOT


@dataclass(frozen=True)
class Example:
    code: str
    output: str | None


class Page:
    def __init__(self, path: Path):
        self.path = path
        self.text = path.read_text("utf-8")
        self._blocks = MarkdownIt("commonmark").enable("table").parse(self.text)
        self._inline = [child for block in self._blocks for child in block.children or []]

    def __repr__(self):
        return str(self.path.relative_to(ROOT))

    @property
    def languages(self):
        return {block.info for block in self._blocks if block.type == "fence"}

    def examples(self, language):
        """A `text` block right after one is its output. The contents of `files` are left out."""
        return [
            Example(block.content, after.content if after and after.info == "text" else None)
            for block, after in zip(self._blocks, [*self._blocks[1:], None], strict=True)
            if block.type == "fence" and block.info == language
            if block.content not in self.files.values()
        ]

    @property
    def files(self):
        """The blocks that follow a path in the checkout and a colon, by that path."""
        return {
            found[1]: block.content
            for text, block in zip(self._blocks, self._blocks[2:], strict=False)
            if block.type == "fence"
            if (found := re.search(r"`((?:solutions|tests|utils)/[\w/.]+)`:\Z", text.content))
        }

    @property
    def spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        """Those within the checkout, each as a path and an anchor."""
        targets = [token.attrs.get("href") or token.attrs.get("src") for token in self._inline]
        targets += re.findall(r'<img src="([^"]+)"', self.text)
        local = [each.partition("#") for each in targets if each and "://" not in each]
        return [((self.path.parent / to).resolve() if to else self.path, at) for to, _, at in local]

    @property
    def anchors(self):
        """As GitHub makes them."""
        pairs = zip(self._blocks, self._blocks[1:], strict=False)
        headings = [title.content for block, title in pairs if block.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}


def commands_in(script):
    """The words of each `warplab` or `make` command, however it is started."""
    for line in script.replace("\\\n", " ").splitlines():
        for command in re.split(r"&&|;| \| ", re.sub(r"(^|\s)#.*", "", line)):
            start = r"\s*(?:\w+=\S+ )*(?:\S*python3? -m |\S*/)?((?:warplab|make)(?: .*|$))"
            if found := re.fullmatch(start, re.split(r" \d?>", command)[0]):
                yield shlex.split(found[1])


_MANUAL = sorted(ROOT.glob("docs/**/*.md"), key=lambda path: (len(path.parts), path))
PAGES = [Page(path) for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *_MANUAL)]
