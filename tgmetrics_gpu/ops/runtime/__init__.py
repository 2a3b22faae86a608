"""What all families share: rows, launching, dispatch and probes."""
