"""Render the labs and the manual as a static site. CONTRIBUTING.md describes it."""
