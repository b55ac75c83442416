"""One package for each lab, with all that warplab knows of it."""
