"""Scheduling tests, and running each in a supervised process."""
