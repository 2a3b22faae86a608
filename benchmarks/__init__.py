"""Speed and memory, side by side with other tools. `results/README.md` has the figures."""
