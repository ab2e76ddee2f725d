"""Presents a verdict: as text, JSON, a page, and a script for each culprit."""
