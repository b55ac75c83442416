"""Turn the bytes of a file that somebody has saved into text."""


def decoded(data: bytes) -> str | None:
    """For what an editor saves, with each line ending in a line feed. None if it is not text."""
    import charset_normalizer

    # With ascii and utf_8 both listed, it takes valid UTF-8 that reads well and looks no further.
    encodings = ["ascii", "utf_8", "utf_16", "cp1252"]
    # Source code has so many symbols that the usual threshold would refuse it.
    match = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=1).best()
    if match is None or "\0" in str(match):
        return None
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
