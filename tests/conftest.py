import gc

import jax

# For the tests of meshes. All others run on the default device, which may be a GPU.
jax.config.update("jax_num_cpu_devices", 4)

# Tracing makes millions of objects that live on, and the collector would keep visiting them.
gc.set_threshold(200_000)


def pytest_sessionfinish():
    """Frees the compiled programs now. xdist interrupts a worker that takes over 5 s to exit."""
    jax.clear_caches()
    gc.collect()
