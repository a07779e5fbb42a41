"""Every use of another library's private parts, one module a library. A test fails if one of them moves."""
