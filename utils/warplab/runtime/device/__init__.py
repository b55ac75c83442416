"""The emulated GPU: its memory, streams and clock, and the launches on it."""
