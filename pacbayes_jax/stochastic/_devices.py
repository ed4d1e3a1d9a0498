"""Spreading examples over the devices of a mesh, in one process or several.

Checks and accounting run on each process's own device, as they do without a mesh. Only the inner
loops are spread: they hold a copy of the weights on every device, and a part of the batch on each.
"""

import contextvars
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, MappingView
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from pacbayes_jax.stochastic._keys import is_key, plain
from pacbayes_jax.stochastic._trees import PyTree

P = ParamSpec("P")
R = TypeVar("R")

ROWS, WHOLE = PartitionSpec("examples"), PartitionSpec()

# The mesh that the inner loops use, and the one that the caller had set.
_MESHES = contextvars.ContextVar[tuple[Mesh | None, Mesh | None]]("meshes", default=(None, None))


def data_parallel(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a public function use the mesh of `jax.set_mesh`, or else that of its arguments."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        leaves = jax.tree.leaves((args, kwargs), _is_stream)
        arrays: list[Any] = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            raise ValueError(
                f"{function.__name__} cannot run under jit, grad or vmap. pb.Objective can."
            )
        meshes = [jax.sharding.get_mesh(), *(a.sharding.mesh for a in arrays if on_mesh(a))]
        devices = next((mesh.devices.ravel() for mesh in meshes if not mesh.empty), None)
        if devices is None:
            return function(*args, **kwargs)
        callers = None if meshes[0].empty else meshes[0]
        with jax.set_mesh(None):
            args, kwargs = jax.tree.map(to_host, (args, kwargs), is_leaf=_is_stream)
            token = _MESHES.set((Mesh(devices, tuple(ROWS)), callers))
            try:
                return function(*args, **kwargs)
            finally:
                _MESHES.reset(token)

    return run


def _is_stream(value: Any) -> bool:
    """JAX wants to be told that these are leaves."""
    return isinstance(value, Iterator | MappingView)


def current_mesh() -> Mesh | None:
    """The devices that `data_parallel` found, along one axis."""
    return _MESHES.get()[0]


def under_callers_mesh(stream: Iterable[R]) -> Iterator[R]:
    """Runs a data loader as it would have run outside `data_parallel`."""
    mesh, items = _MESHES.get()[1], itertools.chain(stream)
    while True:
        with jax.set_mesh(mesh):
            item = list(itertools.islice(items, 1))
        if not item:
            return
        yield item[0]


def device_count() -> int:
    return 1 if (mesh := current_mesh()) is None else mesh.size


def on_mesh(value: Any) -> bool:
    concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return concrete and isinstance(value.sharding, NamedSharding)


def to_host(value: Any) -> Any:
    """The whole of an array that lies on a mesh. Any other value stays as it is."""
    if not on_mesh(value):
        return value
    if is_key(value):
        return jax.random.wrap_key_data(to_host(plain(value)), impl=jax.random.key_impl(value))
    if not (value.is_fully_addressable or value.is_fully_replicated):
        value = jax.device_put(value, NamedSharding(value.sharding.mesh, WHOLE))
    return np.asarray(value)


def as_numpy(value: Any) -> np.ndarray:
    return np.asanyarray(to_host(value))


def _place(spec: PartitionSpec, tree: PyTree) -> PyTree:
    if (mesh := current_mesh()) is None:
        return jax.device_put(tree)

    def place(leaf: Any) -> jax.Array:
        if is_key(leaf):
            return jax.random.wrap_key_data(place(plain(leaf)), impl=jax.random.key_impl(leaf))
        leaf = np.asarray(leaf)
        return jax.make_array_from_callback(leaf.shape, NamedSharding(mesh, spec), leaf.__getitem__)

    return jax.tree.map(place, tree)


def replicate(tree: PyTree) -> PyTree:
    """A copy on every device."""
    return _place(WHOLE, tree)


def scatter(tree: PyTree) -> PyTree:
    """An equal part of the rows on each device."""
    return _place(ROWS, tree)


def divided(tree: PyTree) -> PyTree:
    """While tracing, asks the compiler for the same. The parts need not be equal."""
    if (mesh := jax.sharding.get_abstract_mesh()).empty:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, ROWS))


def with_auto_axes(function: Callable[..., R], *args: PyTree) -> R:
    """Calls traceable code, and lets the compiler shard it on whichever mesh its arguments are.

    On Explicit axes the results are replicated.
    """
    arrays = (leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, jax.Array))
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)]
    mesh = next((mesh for mesh in meshes if not mesh.empty), meshes[0])
    if AxisType.Explicit in mesh.axis_types:
        function = jax.jit(jax.sharding.auto_axes(function, out_sharding=WHOLE))
    with jax.sharding.use_abstract_mesh(mesh):
        return function(*args)
