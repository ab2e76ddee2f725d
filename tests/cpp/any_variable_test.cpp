// AnyVariable keeps a value's type, elements and place in the graph.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <tinytensor.hpp>
#include <tinytensor/autograd/any_variable.hpp>
#include <vector>

namespace tt = tinytensor;

TEST_CASE("An AnyVariable gives back what it was made from") {
  const tt::Variable<float> x(tt::full<float>({}, 3), /*requires_grad=*/true);
  const std::vector<tt::AnyVariable> mixed{x * x, tt::full<std::int64_t>({}, 7), {}};

  mixed[0].as<float>().backward();
  CHECK(x.grad().item() == 6);
  CHECK(mixed[1].holds<std::int64_t>());
  CHECK(mixed[1].as<std::int64_t>().item() == 7);
  CHECK_THROWS_WITH(mixed[1].as<float>(), Catch::Matchers::ContainsSubstring("holds int64"));
  CHECK_FALSE(mixed[2].holds<float>());
  CHECK_FALSE(mixed[2].as<float>().defined());
}
