"""lanewise beside its peers. `python -m benchmarks` runs it all; see docs/performance.md."""
