"""Every module of the library runs its hooks, since `runs_hooks()` promises that for them all."""

import re

# The definition of a module's operator(), as far as its first statement.
DEFINITION = re.compile(r"operator\(\)\([^;]*?\)\s*const(?:\s*->[^;{]*)?\s*\{\s*([^;]*)")
# These pass the call on to another operator(), which runs the hooks.
DELEGATIONS = ("return (*this)(", "return call_held(")


def without_hooks(source):
    return [
        first
        for first in DEFINITION.findall(source)
        if not first.startswith(("return this->with_hooks(", *DELEGATIONS))
    ]


def test_a_call_that_skips_the_hooks_is_found():
    source = "auto operator()(const X& x, Y y = {}) const\n -> Result { return relu(x); }"
    assert without_hooks(source) == ["return relu(x)"]


def test_every_call_of_a_module_goes_through_with_hooks(source_dir):
    files = sorted((source_dir / "include/tinytensor/nn").glob("*pp"))
    assert files
    found = {file.name: without_hooks(file.read_text()) for file in files}
    assert {name: calls for name, calls in found.items() if calls} == {}
