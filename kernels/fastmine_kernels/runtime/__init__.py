"""How kernels are compiled and cached, and the vector operations and random streams that they all may use."""
