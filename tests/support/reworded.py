"""Run a script with every sentence in warplab's checks reworded, differently in each module.

A module that searches for another's words then finds none.
"""

import ast
import re
import runpy
import sys
from importlib.machinery import SourceFileLoader

MODULES = ("warplab.course.", "warplab.classroom.", "warplab.runtime.recording")
SENTENCE = re.compile(r"[a-z] [a-z]+ [a-z]")
STATUS = "right, but over budget"


def as_written(text):
    return re.sub(r"<[\w.]+>", "", text)


def _reworded_code(loader, name, plain_code=SourceFileLoader.get_code):
    if not name.startswith(MODULES):
        return plain_code(loader, name)
    tree = ast.parse(loader.get_source(name))
    for node in ast.walk(tree):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and text != STATUS and SENTENCE.search(text):
            node.value = text.replace(" ", f" <{name}>")
    return compile(tree, loader.path, "exec")


if __name__ == "__main__":
    SourceFileLoader.get_code = _reworded_code
    runpy.run_path(sys.argv.pop(1), run_name="__main__")
