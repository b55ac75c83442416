"""What runs inside the processes of `wl.run_workers`.

They import this folder as a package of its own, so that warplab's hooks leave their Triton and CuPy
alone. So its imports are relative, and what it tells the notebook is in plain tuples and dicts.
"""
