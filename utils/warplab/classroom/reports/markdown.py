"""A question or a written answer, from Markdown to HTML that fetches nothing and runs nothing."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline

from warplab.views.drawing.html import Html, tag

# As emphasis, the stars of 2*M*N would vanish from the answer.
_ARITHMETIC = re.compile(r"\$\$?[^$\n]{1,300}\$\$?|(?<=[\w)\]])\*\*?(?=[\w(\[])")


def _keep_arithmetic(state: StateInline, is_silent: bool) -> bool:
    if found := _ARITHMETIC.match(state.src, state.pos, state.posMax):
        state.pending += "" if is_silent else found[0]
        state.pos = found.end()
    return bool(found)


_MARKDOWN = MarkdownIt("js-default", {"html": False, "breaks": True})
_MARKDOWN.disable(["link", "image", "autolink", "reference"])
_MARKDOWN.inline.ruler.before("emphasis", "arithmetic", _keep_arithmetic)


def written(text: str, kind: str) -> Html:
    """HTML, links and formulas stay as they were typed."""
    return tag("div", Html(_MARKDOWN.render(text)), kind=f"written {kind}")
