"""Reading a CMake build tree, and writing the matrix that runs the same tests."""
