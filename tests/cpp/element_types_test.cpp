// What is derived from the table of element types. Each test runs over all of the table's rows.
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;
namespace detail = tinytensor::detail;

static_assert(tt::Floating<double> && !tt::Floating<std::int64_t> && !tt::Floating<long double>);
static_assert(tt::Numeric<std::int64_t> && !tt::Numeric<bool> && tt::Element<bool>);
static_assert(!tt::Element<const float> && !tt::Element<void> && !tt::Element<std::string>);

TEST_CASE("visit gives each row's own type") {
  for (const detail::DTypeInfo& row : detail::dtype_table) {
    CAPTURE(row.name);
    CHECK(&detail::info_of(row.dtype) == &row);
    detail::visit(row.dtype, [&]<class T>() {
      CHECK(detail::dtype_of<T> == row.dtype);
      CHECK(detail::size_of(row.dtype) == sizeof(T));
      CHECK(detail::is_floating(row.dtype) == tt::Floating<T>);
    });
  }
}

TEST_CASE("visit_floating refuses other types by name") {
  const auto size = []<class T>() { return sizeof(T); };
  CHECK(detail::visit_floating(detail::DType::float64, size) == 8);
  CHECK_THROWS_WITH(detail::visit_floating(detail::DType::int64, size),
                    "expected a floating-point tensor, but this one holds int64");
}

TEST_CASE_METHOD(ScratchFolder, "every element type is filled, copied with strides and saved") {
  for (const detail::DTypeInfo& row : detail::dtype_table) {
    CAPTURE(row.name);
    detail::visit(row.dtype, [&]<class T>() {
      const auto as_elements = [](const std::vector<int>& numbers) {
        return std::vector<T>(numbers.begin(), numbers.end());
      };
      const tt::Tensor<T> x({2, 3}, as_elements({0, 1, 2, 3, 0, 5}));
      tt::save_safetensors(path / "types.safetensors", {{"ones", tt::ones<T>({3})},
                                                        {"odd", tt::ones<bool>({1})},
                                                        {"turned", tt::transpose(x, 0, 1)}});
      const tt::StateDict read = tt::load_safetensors(path / "types.safetensors");
      CHECK(read.dtype("turned") == row.name);
      CHECK(read.get<T>("turned").to_vector() == as_elements({0, 3, 1, 0, 2, 5}));
      CHECK(read.get<T>("ones").to_vector() == as_elements({1, 1, 1}));
    });
  }
}

TEST_CASE("an integer tensor takes the numbers at its edges, and none beyond") {
  using Limits = std::numeric_limits<std::int64_t>;
  const auto element = [](auto number) { return tt::full<std::int64_t>({}, number).item(); };
  CHECK(element(-0x1p63) == Limits::min());
  CHECK(element(std::uint64_t{Limits::max()}) == Limits::max());
  CHECK(element(true) == 1);
  CHECK_THROWS_AS(element(0x1p63), tt::Error);
  CHECK_THROWS_AS(element(0x1p63F), tt::Error);
  CHECK_THROWS_AS(element(std::uint64_t{1} << 63U), tt::Error);
  CHECK_THROWS_AS(element(0.5), tt::Error);
  CHECK_THROWS_AS(element(std::numeric_limits<double>::quiet_NaN()), tt::Error);
}
