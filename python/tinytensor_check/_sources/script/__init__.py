"""The source behind `check`: a script that generate_test wrote, and its record."""
