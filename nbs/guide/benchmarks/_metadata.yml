section: Benchmarks
