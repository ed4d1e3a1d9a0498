import gc

import jax

# For the tests of meshes. All others run on the default device, which may be a GPU.
jax.config.update("jax_num_cpu_devices", 4)


def pytest_sessionfinish():
    """Frees the compiled programs now. xdist interrupts a worker that takes over 5 s to exit."""
    jax.clear_caches()
    gc.collect()
