"""The factors that need no compression: Cholesky, multilevel and low-rank."""
