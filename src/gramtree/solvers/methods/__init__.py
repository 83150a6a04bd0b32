"""The methods. Each states the bytes and seconds that it should take, and builds its factor.

The laws for iterations are fitted to 120 random problems, of Matérn and Gaussian kernels in 1 to 32
dimensions. Four in five lie within a factor of 1.8. `benchmarks/solve_auto.py` tests the choices.
"""
