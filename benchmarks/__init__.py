"""pixfeed's benchmarks. See README.md."""
