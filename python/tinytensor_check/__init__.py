"""Checks a graph recorded by tinytensor against PyTorch, one op at a time."""

# Importing this package imports nothing else: PyTorch may be missing, and a script's folder may
# still shadow the standard library.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import check_folder, check_script
    from ._diff import compare
    from ._results import Failure, Notice, Verdict

__all__ = ["Failure", "Notice", "Verdict", "check_folder", "check_script", "compare"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "compare":
        from ._diff_command import LEFT_OUT, has_diff

        if not has_diff():
            raise ImportError(LEFT_OUT)
        from ._diff import compare

        return compare
    from . import _api, _results

    return getattr(_api if name.startswith("check_") else _results, name)
