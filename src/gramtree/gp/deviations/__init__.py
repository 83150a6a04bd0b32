"""Posterior variances and log-determinants, each checked against a stated accuracy."""
