// Whatever the bytes, load_csv gives a table whose columns have one length, or throws an Error.
#include <tinytensor/data/csv.hpp>

#include "input_file.hpp"

namespace tt = tinytensor;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto attempt = [](const auto& read) {
    try {
      read();
    } catch (const tt::Error&) {
    }
  };
  const auto path = input_file("input.csv", data, size);
  const tt::data::CsvOptions all_given{';', false, 1, 1, ',', 0};
  for (const tt::data::CsvOptions& options : {{}, all_given}) {
    attempt([&] {
      const tt::data::Table table = tt::data::load_csv(path, options);
      const auto require_whole = [&](const auto& tensor) {
        if (table.size() < 1 || tensor.size(0) != table.size()) std::abort();
      };
      attempt([&] { require_whole(table.to_tensor<float>()); });
      attempt([&] { require_whole(table.to_tensor<std::int64_t>()); });
      attempt([&] { require_whole(table.categories(table.names().at(0)).labels); });
    });
  }
  return 0;
}
