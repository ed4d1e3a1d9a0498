"""Times the library beside its fastest peers: ``python -m benchmarks.speed --help``."""
