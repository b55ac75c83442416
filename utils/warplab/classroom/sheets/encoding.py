"""Tell the encoding of a file that a teacher has saved."""

from collections.abc import Sequence

import charset_normalizer


def encoding_of(data: bytes, candidates: Sequence[str]) -> str | None:
    # Detection can take a few accents in valid UTF-8 for Japanese. UTF-16 has zero bytes.
    if b"\0" not in data and data.decode(errors="ignore").encode() == data:
        return "utf-8"
    match = charset_normalizer.from_bytes(data, cp_isolation=list(candidates), threshold=1).best()
    return match.encoding if match is not None else None
