"""What an engine recorded, from any of the formats in docs/trace-format.md."""
