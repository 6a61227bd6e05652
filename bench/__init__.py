"""End-to-end benchmarks, each beside its peers. See docs/benchmarks.md."""
