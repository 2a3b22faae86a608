"""What all kernels share: launching, and structs of arguments."""
