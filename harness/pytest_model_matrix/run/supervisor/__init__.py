"""The process that starts a lane's tests, times them, and outlives the runner to clear up.

It starts without site-packages, so the Linux path imports only the standard library.
"""
