"""Reading a CMake build tree and writing a matrix."""
