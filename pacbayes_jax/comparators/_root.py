"""The root of an equation as a differentiable function of the equation's inputs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from pacbayes_jax.comparators._elementwise import regrouped
from pacbayes_jax.comparators._solvers import Equation
from pacbayes_jax.comparators._special import eps, quotient


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def root(
    solver: Callable[[Equation], Array],
    pose: Callable[[Any, Array, Array], Equation],
    parameters: Any,
    origin: Array,
    target: Array,
) -> tuple[Array, Array]:
    """Solves `pose(parameters, origin, target)`, and returns its answer and its root u.

    `origin` and `target` are scalars: q and c, for the inverse of a comparator.
    """

    def solve(*inputs: Any) -> tuple[Array, Array]:
        equation = pose(*inputs)
        u = solver(equation)
        return equation.answer(u), u

    inputs = parameters, origin, target
    # A search in a bracket gains nothing from the layout, and a user's function may hold arrays.
    return solve(*inputs) if pose(*inputs).start_error is None else regrouped(solve, *inputs)


@functools.partial(root.defjvp, symbolic_zeros=True)
def _root_jvp(solver: Any, pose: Any, inputs: Any, tangents: Any) -> Any:
    """The implicit function theorem: du = −d(F − level) / F'(u), whatever the solver.

    u comes from `root` itself, so differentiating this rule gives the higher derivatives. The
    partial derivatives are made finite before they meet a tangent, which may be 0.
    """
    answer, u = root(solver, pose, *inputs)
    equation = pose(*inputs)
    slope = equation.curve(u)[1]
    pinned = (u == equation.far) | jnp.isinf(answer)
    # At c = 0 the answer is q. Where F is flat as well, 1/eps stands in for the infinite du/dc.
    flat = ~pinned & ((slope <= 0) | (jnp.isnan(slope) & (u == equation.near)))
    follows_q = flat | ((u == 0) & (equation.start_error is not None))
    slope = jnp.where(pinned | flat, 1, slope)

    def shortfall(inputs: Any) -> Array:
        equation = pose(*inputs)
        return equation.level - equation.curve(u)[0]

    def finite(partial: Array) -> Array:
        return jnp.where(jnp.isinf(answer), 0, _clipped(partial))

    # The partial derivatives of u are these, over the slope.
    *by_rest, by_c = _float_leaves(jax.grad(shortfall, allow_int=True)(inputs))
    rises = [jnp.where(pinned | follows_q, 0, partial) for partial in by_rest]
    rises.append(jnp.where(pinned, 0, jnp.where(flat, 1 / eps(u), by_c)))
    du = [_clipped(quotient(rise, slope)) for rise in rises]

    at_fixed_u, through_u = jax.grad(lambda x, u: pose(*x).answer(u), (0, 1), allow_int=True)(
        inputs, u
    )
    *direct, direct_q, direct_c = _float_leaves(at_fixed_u)
    direct += [jnp.where(flat, 1, direct_q), direct_c]
    danswer = [
        finite(finite(a) + _times_ratio(finite(through_u), rise, slope))
        for a, rise in zip(direct, rises, strict=True)
    ]

    def in_direction(partials: list[Array]) -> Array:
        pairs = zip(partials, _float_leaves(tangents), strict=True)
        terms = (jnp.sum(a * b) for a, b in pairs if not isinstance(b, SymbolicZero))
        return sum(terms, jnp.zeros_like(u)).astype(u.dtype)

    return (answer, u), (in_direction(danswer), in_direction(du))


def _clipped(x: Array) -> Array:
    largest = jnp.finfo(x.dtype).max
    return jnp.clip(x, -largest, largest)


@jax.custom_jvp
def _times_ratio(factor: Array, a: Array, b: Array) -> Array:
    """factor · a/b. A small factor enters its derivatives before those of a/b can overflow."""
    return factor * _clipped(a / b)


_times_ratio.defjvps(
    lambda dfactor, _, factor, a, b: dfactor * _clipped(a / b),
    lambda da, _, factor, a, b: da * _clipped(factor / b),
    lambda db, value, factor, a, b: -db * _clipped(value / b),
)


def _float_leaves(derivatives: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(derivatives) if leaf.dtype != jax.dtypes.float0]
