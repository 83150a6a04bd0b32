"""From a plan to a table of calls to a few routines, which the CPU's writer compiles."""
