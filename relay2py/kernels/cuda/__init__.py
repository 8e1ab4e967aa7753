"""From a kernel's text to CUDA C++, and from that to device code; docs/gpu.md has the rules."""
