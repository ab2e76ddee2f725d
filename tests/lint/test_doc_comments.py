"""The checks of public names find each kind of fault, and nothing else."""

import importlib.util
import shutil

import pytest

from scripts.shell import Failure

# The check must report the lines that end in "// bare", and no others.
HEADER = """\
void outside();
namespace tinytensor {
namespace detail {
struct Later;
void internal();
template <class T>
struct Base {
  int inherited;  // bare
 protected:
  int for_the_library;
};
}  // namespace detail
struct detail::Later { int field; };

// An ordinary comment does not count.
void function();  // bare
/// Documented.
void overloaded(int);
void overloaded(double);
/// Documented.
void abbreviated(auto x);
void also_abbreviated(auto x);  // bare
void overloaded(char);  // bare
template <class T> concept Concept = true;  // bare
template <class T> constexpr bool variable = true;  // bare
template <class T> using Alias = T;  // bare
struct Declared;
struct Defined {};  // bare

/// Documented.
enum class Choice {
  /// Documented.
  first,
  second,  // bare
};
#define ROWS made, by_a_macro
/// Documented.
enum class Table { ROWS };

namespace nn {
/// Documented.
struct Interface {
  virtual ~Interface();
  virtual void run();  // bare
};
/// Documented.
template <class T>
class Layer : public Interface, public detail::Base<T> {
  int hidden;
  friend void visible(Layer) {}  // bare
 public:
  Layer() = default;
  Layer(const Layer&) = delete;
  explicit Layer(int);  // bare
  void run() override;
  int operator()(int) const;  // bare
  /// Documented.
  int weight;
  int bias;  // bare
 protected:
  void for_subclasses();  // bare
};
Layer(int) -> Layer<float>;
template <class T>
int Layer<T>::operator()(int) const { return 0; }
}  // namespace nn
inline void function() {}
}  // namespace tinytensor
"""

# Here it must report the lines that end in "// shows".
LEAKS = """\
namespace tinytensor {
namespace detail {
struct Key {};
template <class T> concept Small = sizeof(T) < 4;
template <class T> using Same = T;
inline int helper(detail::Key = {}) { return 0; }
}  // namespace detail
void parameter(int a = {}, detail::Key key = {});  // shows
detail::Key result();  // shows
template <class T> auto trailing(T) -> detail::Same<T>;  // shows
template <detail::Small T> void constrained(T);  // shows
template <class T> requires detail::Small<T> void required(T) {}  // shows
using Alias = detail::Key;  // shows
struct Derived : detail::Key {};  // shows
template <class T> class Template : public detail::Key {};  // shows
inline int body() { return detail::helper(); }
template <class T> concept Defined = detail::Small<T>;
class Holder : private detail::Key {
  detail::Key hidden;
  explicit Holder(detail::Key);
  friend detail::Key;
 public:
  Holder() : hidden(detail::Key()) {}
  int number = detail::helper();
  detail::Key field;  // shows
 protected:
  void for_subclasses(detail::Key);  // shows
};
inline Holder::Holder(detail::Key) {}
}  // namespace tinytensor
"""


@pytest.fixture
def findings(missing, tmp_path):
    if not (importlib.util.find_spec("clang") and shutil.which("clang")):
        missing("the check needs clang, and libclang from PyPI")
    from scripts import doc_comments

    def check(text):
        (tmp_path / "header.hpp").write_text(text)
        return doc_comments.findings([tmp_path / "header.hpp"], [])

    return check


@pytest.mark.parametrize(
    ("header", "mark", "fault"),
    [(HEADER, "// bare", "has no doc comment"), (LEAKS, "// shows", "shows detail::")],
    ids=["comments", "detail"],
)
def test_exactly_the_marked_lines_are_reported(findings, header, mark, fault):
    lines = header.splitlines()
    found = [finding for finding in findings(header) if finding.endswith(fault)]
    reported = [lines[int(finding.split(":")[1]) - 1] for finding in found]
    assert sorted(reported) == sorted(line for line in lines if line.endswith(mark))


def test_a_header_that_does_not_compile_is_an_error(findings):
    with pytest.raises(Failure, match=r"absent\.hpp"):
        findings('#include "absent.hpp"\n')
