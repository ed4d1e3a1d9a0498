"""Differentiable PAC-Bayes bounds and risk certificates in JAX."""

from pacbayes_jax import bounds, comparators, losses, models
from pacbayes_jax._version import __version__
from pacbayes_jax.certificates._certificate import Certificate
from pacbayes_jax.certificates._draws import Drawn, certify_draws
from pacbayes_jax.certificates._held_out import certify_test_set
from pacbayes_jax.certificates._posterior import certify
from pacbayes_jax.certificates._recheck import recheck
from pacbayes_jax.certificates._trained import Certified, certify_trained
from pacbayes_jax.comparators import invert, kl_inverse
from pacbayes_jax.stochastic._fit import FitResult, fit
from pacbayes_jax.stochastic._gaussian import Gaussian, Prior, kl_divergence, sample
from pacbayes_jax.stochastic._noise import predict
from pacbayes_jax.stochastic._objective import Objective
from pacbayes_jax.stochastic._saving import load, save
from pacbayes_jax.stochastic._split import learn_prior
from pacbayes_jax.stochastic._storage import FileError, VerificationError

__all__ = [
    "Certificate",
    "Certified",
    "Drawn",
    "FileError",
    "FitResult",
    "Gaussian",
    "Objective",
    "Prior",
    "VerificationError",
    "__version__",
    "bounds",
    "certify",
    "certify_draws",
    "certify_test_set",
    "certify_trained",
    "comparators",
    "fit",
    "invert",
    "kl_divergence",
    "kl_inverse",
    "learn_prior",
    "load",
    "losses",
    "models",
    "predict",
    "recheck",
    "sample",
    "save",
]
