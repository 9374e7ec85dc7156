"""Plots, the report, attention and videos."""
