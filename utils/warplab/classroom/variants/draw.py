"""Which student gets which variant. The draw is permanent: a regrade must find the same one."""

import hmac
import unicodedata

from warplab.classroom.variants.rungs import variants_of


def variant_key(seed: str) -> str:
    """What a handout holds in place of the seed, which cannot be worked out from it."""
    return hmac.digest(seed.encode(), b"warplab variants 1", "sha256").hex()[:32]


def normal_id(student_id: str) -> str:
    """Without regard to case, spaces, invisible characters, or how an accent was typed."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", student_id).casefold())
    return "".join(c for c in folded if not c.isspace() and unicodedata.category(c) != "Cf")


def choose_variant(exercise: str, student_id: str, key: str) -> str:
    """Each is as likely as any other, whatever the student has for other exercises."""
    names = list(variants_of(exercise).by_name)
    message = f"{exercise}\n{normal_id(student_id)}".encode(errors="backslashreplace")
    return names[int.from_bytes(hmac.digest(key.encode(), message, "sha256")) % len(names)]
