"""Variants of the rungs of labs 06 to 13, which the public solutions do not answer.

A handout's cells are `with_variants(cells, exercises, key)`, after a cell that
defines STUDENT_ID. They call `warm_up` and `draw_variant`, and need nothing else. A grader scores
`variant_exercise(name, choose_variant(name, student_id, key))`.
"""

from warplab.classroom.variants.cells import with_variants
from warplab.classroom.variants.draw import choose_variant, variant_key
from warplab.classroom.variants.exercises import variant_exercise
from warplab.classroom.variants.in_notebook import draw_variant, warm_up
from warplab.classroom.variants.rungs import RUNG_VARIANTS
from warplab.classroom.variants.task import task_text

__all__ = [
    "RUNG_VARIANTS",
    "choose_variant",
    "draw_variant",
    "task_text",
    "variant_exercise",
    "variant_key",
    "warm_up",
    "with_variants",
]
