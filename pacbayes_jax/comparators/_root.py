"""The root of an equation as a differentiable function of the equation's inputs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from pacbayes_jax.comparators._solvers import Equation
from pacbayes_jax.comparators._special import eps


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
    equation = pose(parameters, origin, target)
    u = solver(equation)
    return equation.answer(u), u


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
    # F is flat at c = 0. There the answer follows q, and 1/eps stands in for the infinite du/dc.
    flat = ~pinned & ((slope <= 0) | (jnp.isnan(slope) & (u == equation.near)))
    slope = jnp.where(pinned | flat, 1, slope)

    def excess(inputs: Any) -> Array:
        equation = pose(*inputs)
        return equation.curve(u)[0] - equation.level

    def finite(partial: Array) -> Array:
        largest = jnp.finfo(u.dtype).max
        return jnp.where(jnp.isinf(answer), 0, jnp.clip(partial, -largest, largest))

    def in_direction(partials: list[Array]) -> Array:
        terms = [
            jnp.sum(partial * tangent)
            for partial, tangent in zip(partials, jax.tree.leaves(tangents), strict=True)
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
        ]
        return sum(terms, jnp.zeros_like(u)).astype(u.dtype)

    direct, through_u = jax.grad(lambda x, u: pose(*x).answer(u), (0, 1))(inputs, u)
    du = [-partial / slope for partial in jax.tree.leaves(jax.grad(excess)(inputs))]
    when_flat = [0] * (len(du) - 1) + [1 / eps(u)]
    du = [
        finite(jnp.where(pinned, 0, jnp.where(flat, a, b)))
        for a, b in zip(when_flat, du, strict=True)
    ]
    direct = jax.tree.leaves(direct)
    direct[-2] = jnp.where(flat, 1, direct[-2])
    danswer = [finite(finite(a) + finite(through_u) * b) for a, b in zip(direct, du, strict=True)]
    return (answer, u), (in_direction(danswer), in_direction(du))
