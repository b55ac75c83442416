"""The large libraries, which are installed only for the labs that use them."""

import re

from warplab.course.catalogue import LARGE_LIBRARIES, labs_that_use


def large_libraries(lab: str, own_code: str = "") -> list[str]:
    """`own_code` is the text of a teacher's own files."""
    return [
        name
        for name in LARGE_LIBRARIES
        if lab in labs_that_use(name) or re.search(rf"(?m)^\s*(import|from) {name}\b", own_code)
    ]
