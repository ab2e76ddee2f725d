"""Turns records, traces and models into ops with values, and hands those to the judge."""
