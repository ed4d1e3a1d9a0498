"""Checking a certificate against the model and data that it claims to be about."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax.certificates._certificate import Certificate, verify
from pacbayes_jax.certificates._draws import certify_draws
from pacbayes_jax.certificates._evidence import Draws, HeldOut, Sampled
from pacbayes_jax.certificates._held_out import certify_test_set
from pacbayes_jax.certificates._posterior import certify
from pacbayes_jax.stochastic._data import Data
from pacbayes_jax.stochastic._devices import data_parallel
from pacbayes_jax.stochastic._gaussian import Prior
from pacbayes_jax.stochastic._losses import Loss, LossFunction, zero_one
from pacbayes_jax.stochastic._program import Apply
from pacbayes_jax.stochastic._storage import VerificationError
from pacbayes_jax.stochastic._trees import PyTree, digest

_SAME = {
    "loss": "another loss",
    "loss_range": "another range of the loss",
    "weights": "other weights",
    "prior": "another prior",
    "data": "other data",
    "constants_digest": "other constants in the model",
}


@data_parallel
def recheck(
    certificate: Certificate,
    apply: Apply,
    weights: Any,
    data: Data,
    *,
    prior: Prior | None = None,
    drawn: list[PyTree] | None = None,
    loss: Loss | LossFunction = zero_one,
    progress: bool | None = None,
) -> Certificate:
    """Measures a certificate again, with its own key and settings, and compares.

    Digests must be equal, and measured losses equal up to the rounding that differs between
    devices. A posterior's noise is keyed by position, so its examples must come in the same order.

    Args:
        certificate: the certificate.
        apply: the model.
        weights: the posterior, or for a test-set certificate the model's parameters.
        data: the examples.
        prior: the prior, unless it is a test-set certificate.
        drawn: for a certificate of draws, networks to confirm as those that it is about.
        loss: the loss that was certified.
        progress: whether to show a bar; by default, only in a terminal or notebook.

    Returns:
        The new certificate.

    Raises:
        VerificationError: naming the first thing that differs.
    """
    if not isinstance(certificate, Certificate):
        raise ValueError(
            f"certificate must be a pb.Certificate, not {type(certificate).__name__}. "
            "pb.Certificate.load reads one from a file."
        )
    verify(certificate)
    if prior is None and certificate.record.prior is not None:
        raise ValueError("prior is needed to recheck this certificate.")
    redone, redrawn = _redo(certificate, apply, weights, data, prior, loss, progress)
    _compare(certificate, redone)
    if drawn is not None:
        same = (
            isinstance(certificate.evidence, Draws) and digest(drawn) == certificate.evidence.digest
        )
        close = functools.partial(np.allclose, rtol=1e-5, atol=1e-6)
        if not (same and jax.tree.all(jax.tree.map(close, list(drawn), redrawn))):
            raise VerificationError("drawn is not the list of networks that was certified.")
    return redone


def _redo(
    certificate: Certificate,
    apply: Apply,
    weights: Any,
    data: Data,
    prior: Any,
    loss: Loss | LossFunction,
    progress: bool | None,
) -> tuple[Certificate, list[PyTree]]:
    evidence, record = certificate.evidence, certificate.record
    # Repeats are among the assumptions that the certificate prints, and so are not judged again.
    options: dict[str, Any] = {"loss": loss, "progress": progress, "chance_repeats": True}
    options |= {"delta": certificate.delta, "candidates": certificate.candidates}
    if not isinstance(evidence, Sampled):
        options["family"] = evidence.tail and evidence.tail.family
    if isinstance(evidence, HeldOut):
        return certify_test_set(apply, weights, data, **options), []
    arguments = jnp.array(record.key, jnp.uint32), apply, weights, prior, data
    options["fresh"] = record.prior is not None and record.prior.fresh
    if isinstance(evidence, Draws):
        options |= {"draws": len(evidence.risks), "vote": evidence.vote_risk is not None}
        again = certify_draws(*arguments, **options)
        return again.certificate, again.weights
    options |= {"passes": evidence.passes, "block_size": evidence.block_size}
    options["sampling"] = "chernoff" if evidence.blocks is None else "betting"
    return certify(*arguments, **options), []


def _compare(stated: Certificate, found: Certificate) -> None:
    for field, name in _SAME.items():
        if getattr(stated.record, field) != getattr(found.record, field):
            raise VerificationError(f"the certificate was made with {name}.")
    if stated.n != found.n or not math.isclose(stated.kl, found.kl, rel_tol=1e-5, abs_tol=1e-3):
        raise VerificationError(
            f"the certificate states n = {stated.n} and KL = {stated.kl}, but they are {found.n} "
            f"and {found.kl}."
        )
    low, high = stated.record.loss_range
    width = high - low if math.isfinite(high - low) else abs(found.empirical_risk)
    if isinstance(found.evidence, Sampled) and stated.record.data_order != found.record.data_order:
        raise VerificationError("the certificate was made with these examples in another order.")
    for name, tolerance in (("empirical_risk", 1e-4 * width), ("risk_bound", 3e-4 * width)):
        ours, theirs = getattr(stated, name), getattr(found, name)
        if not math.isclose(ours, theirs, abs_tol=tolerance):
            raise VerificationError(
                f"the certificate states {name} = {ours}, but measuring again gives {theirs}."
            )
    if stated.prior_network is not None:
        if found.prior_network is None:
            raise VerificationError("the certificate has a claim for a prior that was not learned.")
        _compare(stated.prior_network, found.prior_network)
