"""The benchmarks. docs/performance.md describes the method."""
