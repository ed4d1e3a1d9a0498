"""Differentiable PAC-Bayes bounds and risk certificates in JAX."""
