"""Expectation-maximisation for mixtures, and the choice among them."""
