"""Saving, opening, converting and exporting models."""
