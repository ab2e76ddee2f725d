"""The API reference shows each public name as it is declared, and comments as text."""

import importlib.util
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest

HEADER = """\
// A header about <b>bold</b> & more.
#define TINYTENSOR_BOTH(name) int name(); int name(int);
namespace tinytensor {
namespace detail {
/// Internal.
void secret();
}
/// Options.
struct Options {
  /// A mark.
  char mark = ';';
  int sizes[2] = {1, 2};
};
namespace nn {
/// Holds `Box<T>` if a < b: <script>alert("x")</script> &amp; [a](javascript:b)
///
///     if (a < b) <img src=x onerror=y>
template <class T = float>
class Box {
 public:
  /// Makes one.
  explicit Box(const Options& options = {}) : hidden_(1) {}
  /// Compares.
  [[nodiscard]] bool operator<(const Box& other) const { return hidden_ < other.hidden_; }
  /// From a list.
  TINYTENSOR_BOTH(first)
  TINYTENSOR_BOTH(second)

 private:
  int hidden_;
};
}  // namespace nn
/// Twice.
inline void overloaded(const char* tag = "</pre><i>{") {}
void overloaded(double);
/// Abbreviated.
void abbreviated(auto x);
/// Kinds.
enum class Kind {
  /// The first.
  one,
  two
};
}  // namespace tinytensor
"""


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.ids, self.links, self.blocks = set(), [], [], []
        self.feed(file.read_text())
        self.blocks = [block.strip() for block in self.blocks]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.ids += [value for key, value in attributes if key == "id"]
        self.links += [value for key, value in attributes if key == "href"]
        if tag not in ("a", "code"):
            self.blocks.append("")

    def handle_data(self, data):
        if self.blocks:
            self.blocks[-1] += data


@pytest.fixture(scope="module")
def pages(missing, tmp_path_factory):
    if not (importlib.util.find_spec("clang") and shutil.which("clang")):
        missing("the reference needs clang, and libclang from PyPI")
    from scripts import reference

    root = tmp_path_factory.mktemp("reference")
    (root / "box.hpp").write_text(HEADER)
    reference.write_pages(reference.read_headers([root / "box.hpp"], [], root), root / "out")
    return {file.name: Page(file) for file in (root / "out").iterdir()}


def test_each_public_name_has_its_declaration_and_comment(pages):
    blocks = [block for block in pages["box.hpp.html"].blocks if block]
    assert blocks[blocks.index("Options") :] == [
        *["Options", "struct Options", "Options."],
        *["char mark = ';'", "A mark.", "int sizes[2] = {1, 2}"],
        *["nn::Box", "template <class T = float>\nclass Box"],
        'Holds Box<T> if a < b: <script>alert("x")</script> &amp; [a](javascript:b)',
        "if (a < b) <img src=x onerror=y>",
        *["explicit Box(const Options& options = {})", "Makes one."],
        *["bool operator<(const Box& other) const", "Compares."],
        *["first(...)\nsecond(...)", "From a list."],
        "overloaded",
        *['void overloaded(const char* tag = "</pre><i>{")\nvoid overloaded(double)', "Twice."],
        *["abbreviated", "void abbreviated(auto x)", "Abbreviated."],
        *["Kind", "enum class Kind", "Kinds.", "one", "The first.", "two"],
    ]


def test_text_never_becomes_markup(pages):
    for page in pages.values():
        assert "A header about <b>bold</b> & more." in page.blocks
        assert page.tags.isdisjoint({"b", "i", "img", "script"})


def test_links_lead_somewhere(pages):
    assert "box.hpp.html#nn::Box" in pages["index.html"].links
    assert "box.hpp.html#Options" in pages["box.hpp.html"].links
    for page in pages.values():
        assert len(page.ids) == len(set(page.ids))
        for link in page.links:
            file, _, anchor = unquote(link).partition("#")
            assert file in pages
            assert not anchor or anchor in pages[file].ids
