from gpu.hardware import cupy, form  # noqa: F401
