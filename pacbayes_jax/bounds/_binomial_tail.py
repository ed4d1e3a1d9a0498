"""The inverse of the binomial tail in its mean, at a cost that does not depend on n.

P(Bin(n, p) <= k) is the mass above p of the beta law with a = k + 1 and b = n - k. In the variable
z = logit(p) - ln(a / b) that law has a smooth, log-concave density with its mode at 0, and one
fixed quadrature rule gives the tail. `jax.scipy.special.betainc` loses digits as n grows.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacbayes_jax.bounds._newton import descend
from pacbayes_jax.comparators._special import exp_remainder

# The trapezoid rule after the substitution t = exp(x - exp(-x)), for integrals over t > 0 whose
# integrand decays exponentially or faster (Takahasi and Mori's double-exponential method).
_X, _SPACING = np.linspace(-3.6, 4.2, 128, retstep=True)
_NODES = np.exp(_X - np.exp(-_X))
_WEIGHTS = _SPACING * _NODES * (1 + np.exp(-_X))


def binomial_inverse(risk: Array, n: Array, nats: Array) -> Array:
    """The p at which P(Bin(n, p) <= errors) falls to exp(-nats), where errors = risk * n."""
    risk, n, nats = jnp.broadcast_arrays(risk, n, nats)
    errors = _count_errors(risk, n)
    vacuous = (n - errors < 1) | jnp.isinf(nats)
    a, b = jnp.where(vacuous, 1, errors + 1), jnp.where(vacuous, 1, n - errors)
    nats = jnp.where(vacuous, 1, nats)

    # Solve for whichever tail is the smaller: z -> -z swaps a and b.
    mirrored = nats < math.log(2)
    lower_nats = -jnp.log(-jnp.expm1(-jnp.where(mirrored, nats, 1)))
    z = _quantile(
        jnp.where(mirrored, b, a), jnp.where(mirrored, a, b), jnp.where(mirrored, lower_nats, nats)
    )
    return jnp.where(vacuous, 1, a / (a + b * jnp.exp(jnp.where(mirrored, z, -z))))


def _count_errors(risk: Array, n: Array) -> Array:
    """Rounds risk * n up to a whole number, unless only rounding error separates it from one.

    Derivatives pass straight through the rounding.
    """
    product = risk * n
    slack = 2 * jnp.finfo(product.dtype).eps * product
    whole = jnp.maximum(jnp.round(product + slack), jnp.ceil(product - slack))
    return lax.stop_gradient(whole) + (product - lax.stop_gradient(product))


@jax.custom_jvp
def _quantile(a: Array, b: Array, nats: Array) -> Array:
    """The z above which the law has mass exp(-nats)."""
    # Chernoff's bound puts the root below the point where the energy reaches `nats`, and the
    # energy is convex, so a Newton step for that point from any z > 0 lands above both.
    guess = jnp.log1p(jnp.sqrt(2 * nats * (1 / a + 1 / b)) + nats * (1 / a + 1 / b))
    start = guess + (nats - _energy(a, b, guess)) / _energy_slope(a, b, guess)

    def surplus(z: Array) -> tuple[Array, Array]:
        surprise, slope = _surprise(a, b, z)
        return surprise - nats, slope

    return descend(surplus, start)


@_quantile.defjvp
def _quantile_jvp(inputs: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """The implicit function theorem. Forward mode compiles to far fewer kernels than reverse."""
    (a, b, _), (da, db, dnats), z = inputs, tangents, _quantile(*inputs)

    def shifted(shift: Array) -> tuple[Array, Array]:
        return _surprise(a + shift[0], b + shift[1], z)

    partials, slope = jax.jacfwd(shifted, has_aux=True)(jnp.zeros(2, z.dtype))
    return z, (dnats - partials[..., 0] * da - partials[..., 1] * db) / slope


@jax.jit
def _surprise(a: Array, b: Array, z: Array) -> tuple[Array, Array]:
    """Minus the logarithm of the mass above z, and its derivative in z."""
    # Three integrals of exp(-energy) in one: above z, above the mode, and below the mode.
    part = np.arange(3).reshape(3, 1)
    a, b, z = (x[..., None, None] for x in (a, b, z))
    a, b, z = jnp.where(part < 2, a, b), jnp.where(part < 2, b, a), jnp.where(part == 0, z, 0)
    ratio = b * jnp.exp(-z) / a
    curvature = (a + b) * ratio / (1 + ratio) ** 2
    scale = lax.stop_gradient(1 / (jnp.maximum(_energy_slope(a, b, z), 0) + jnp.sqrt(curvature)))
    energies = _energy(a, b, z + scale * _NODES.astype(z.dtype))
    least = energies[..., :1]
    masses = jnp.sum(scale * _WEIGHTS.astype(z.dtype) * jnp.exp(least - energies), axis=-1)
    above, total = masses[..., 0], masses[..., 1] + masses[..., 2]
    return least[..., 0, 0] + jnp.log(total / above), 1 / above


def _energy(a: Array, b: Array, z: Array) -> Array:
    """Minus the log density, relative to the mode: (a + b) ln(v exp(-uz) + u exp(vz))."""
    u, v = a / (a + b), b / (a + b)
    near = z < 40
    z_near = jnp.where(near, z, 0)
    # Both remainders are non-negative, so nothing cancels however small z is.
    excess = v * exp_remainder(-u * z_near) + u * exp_remainder(v * z_near)
    log_u = jnp.where(u < v, jnp.log(u), jnp.log1p(-jnp.where(u < v, 0, v)))
    far = v * z + log_u + jnp.log1p(b * jnp.exp(-z) / a)
    return (a + b) * jnp.where(near, jnp.log1p(excess), far)


def _energy_slope(a: Array, b: Array, z: Array) -> Array:
    """The derivative of the energy in z."""
    return -a * b * jnp.expm1(-z) / (a + b * jnp.exp(-z))
