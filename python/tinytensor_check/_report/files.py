"""Writes a report's file."""

import os
from pathlib import Path


def write_whole(path: Path, content: str) -> None:
    """Writes under a temporary name and renames, so that no reader sees half a file."""
    if path.exists() and not path.is_file() and not path.is_dir():  # such as /dev/stdout
        path.write_text(content, encoding="utf-8")
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        temporary.write_text(content, encoding="utf-8")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
