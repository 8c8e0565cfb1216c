section: The benchmark harness
