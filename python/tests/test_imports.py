"""The checker's imports point one way between its layers, and form no circle between its files."""

import ast
from graphlib import CycleError, TopologicalSorter

import embed
import pytest

# From the bottom up. A file may import from its own layer, and from those before it.
LAYERS = [
    {"_errors", "_results", "_progress", "_graph", "_block_formats", "_recurrence"},
    {"_rounding"},
    {"_judge"},
    {"_causes"},
    {"_sources"},
    {"_report"},
    {"_api", "_diff", "_diff_command", "_cli", "script", "__init__", "__main__"},
]


def imports(package):
    """By file, the package's files that it imports anywhere: also in a function, or for types."""

    def file_of(parts):
        path = package.joinpath(*parts)
        found = (each for each in (path / "__init__.py", path.with_suffix(".py")) if each.is_file())
        return next((each.relative_to(package).as_posix() for each in found), None)

    def targets(node, folder):
        if isinstance(node, ast.Import):
            names = [each.name.split(".") for each in node.names]
            return [file_of(name[1:]) for name in names if name[0] == package.name]
        if not isinstance(node, ast.ImportFrom):
            return []
        parts = node.module.split(".") if node.module else []
        if node.level:
            parts = [*folder[: len(folder) + 1 - node.level], *parts]
        elif parts.pop(0) != package.name:
            return []
        return [file_of([*parts, each.name]) or file_of(parts) for each in node.names]

    graph = {}
    for path in package.rglob("*.py"):
        name, nodes = path.relative_to(package), ast.walk(ast.parse(path.read_text("utf-8")))
        graph[name.as_posix()] = {x for node in nodes for x in targets(node, name.parts[:-1])}
    return graph


def layer(file):
    top = file.split("/")[0].removesuffix(".py")
    (place,) = (place for place, names in enumerate(LAYERS) if top in names)
    return place


def upward(graph):
    return [(file, x) for file, names in graph.items() for x in names if layer(x) > layer(file)]


def circle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_imports_point_one_way():
    graph = imports(embed.PACKAGE)
    assert {layer(file) for file in graph} == set(range(len(LAYERS)))
    assert upward(graph) == []


def test_imports_form_no_circle():
    assert circle(imports(embed.PACKAGE)) is None


def test_the_embedded_copy_lacks_nothing_but_the_way_in_to_diff():
    graph, kept = imports(embed.PACKAGE), embed.sources().keys()
    assert {x for file in graph.keys() & kept for x in graph[file] - kept} == {"_diff.py"}


@pytest.mark.parametrize(
    "line",
    [
        "from .._report.text import x",
        "from .._report import text",
        "def f():\n    import checker._report.text",
        "if TYPE_CHECKING:\n    from checker._report.text import x",
    ],
)
def test_an_upward_import_and_its_circle_are_noticed(tmp_path, line):
    package = tmp_path / "checker"
    for name, text in {"_judge/a.py": line, "_report/text.py": "from .._judge import a"}.items():
        (package / name).parent.mkdir(parents=True)
        (package / name).write_text(text)
    graph = imports(package)
    assert upward(graph) == [("_judge/a.py", "_report/text.py")]
    assert set(circle(graph)) == set(graph)
