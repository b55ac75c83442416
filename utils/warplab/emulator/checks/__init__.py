"""The fault checks, and the messages that they give."""
