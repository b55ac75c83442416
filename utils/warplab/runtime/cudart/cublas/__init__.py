"""cuBLAS's GEMMs and its common vector calls, computed by NumPy. They have no predicted time."""

from warplab.runtime.cudart.cublas import gemm, handles, lt, vectors  # noqa: F401
