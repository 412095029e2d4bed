"""Answers that the package did not compute."""
