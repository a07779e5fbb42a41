"""This folder goes on a Python test's PYTHONPATH, so it holds nothing but `sitecustomize`."""
