"""GOFMM: compression from entries alone, its product, and its direct factorisation."""
