"""Speed and memory, side by side with other tools. `docs/benchmarks.md` has the method and the figures."""
