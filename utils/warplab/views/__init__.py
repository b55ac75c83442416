"""Pictures and tables of results. Each has its own background, alt text and a plain-text form."""

from warplab.views.profiles import profile  # noqa: F401
