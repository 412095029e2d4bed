"""Findings, plots and the page that holds them."""
