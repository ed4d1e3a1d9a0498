"""Stacks of matrix products, as in attention, without transposed copies of the largest operand."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from pacbayes_jax.stochastic._program.jaxprs import shape_of


def is_stack(eqn: JaxprEqn) -> bool:
    """Whether a ``dot_general`` multiplies a stack of matrices by another."""
    (summed, _), (paired, _) = eqn.params["dimension_numbers"]
    ranks = {shape_of(atom).ndim - len(paired) for atom in eqn.invars}
    return bool(paired) and len(summed) == 1 and ranks == {2}


def multiply(eqn: JaxprEqn, left: jax.Array, right: jax.Array) -> jax.Array:
    def rows(array: jax.Array, side: int) -> jax.Array:
        summed, paired = (axes[side] for axes in eqn.params["dimension_numbers"])
        free = set(range(array.ndim)) - {*summed, *paired}
        return lax.transpose(array, (*paired, *free, *summed))

    left, right = rows(left, 0), rows(right, 1)
    if left.size < right.size:
        return (right @ left.mT).mT
    return jnp.einsum("...ik,...jk->...ij", left, right)
