"""Decides whether recorded values are right. Nothing else in the checker passes or fails them."""
