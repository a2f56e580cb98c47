"""CPU kernels. They check no bounds, and let other threads run."""
