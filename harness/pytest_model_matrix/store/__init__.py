"""The cache, and what fills it: downloads, unpacked archives and built assets."""
