"""Kernels on an NVIDIA GPU: CUDA text that is generated here, and compiled and run by CuPy."""
