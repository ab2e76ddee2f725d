// Reads and writes files for test_data_files.py and test_tensorboard.py: data_driver JOB FILE...
#include <cstdint>
#include <iostream>
#include <limits>
#include <string>
#include <tinytensor.hpp>
#include <tinytensor/tensorboard.hpp>
#include <vector>

namespace tt = tinytensor;

namespace {

/// Saves NAME.npy again as NAME.SUFFIX, or prints why it cannot.
template <class T>
void copy_npy(std::filesystem::path path, const std::string& suffix) {
  try {
    const tt::Tensor<T> array = tt::load_npy<T>(path);
    tt::save_npy(path.replace_extension(suffix), array);
  } catch (const tt::Error& error) {
    std::cout << suffix << ": " << error.what() << '\n';
  }
}

/// Three steps of SGD on sum(w * w), so each halves w. `unused` gets no gradient.
void write_events(const std::string& folder) {
  const auto w = tt::Variable<float>(tt::Tensor<float>({2}, {3, -4}), true).named("w");
  const auto unused = tt::Variable<float>(tt::ones({5}), true).named("unused");
  tt::optim::SGD<float> optimizer({w, unused}, {.lr = 0.25});
  tt::debug::Monitor<float> monitor(optimizer, {.print = false});
  tt::debug::SummaryWriter writer(folder);
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    const auto loss = tt::sum(w * w);
    loss.backward();
    monitor.step(loss);
    writer.add_scalars(monitor);
    writer.add_histograms(monitor);
  }

  tt::debug::SummaryWriter resumed(folder);
  resumed.add_scalars(monitor, 5'000'000'000);
  resumed.add_scalar("größe/" + std::string(200, 'x'), -0.5, 7);
  resumed.add_histogram("values", tt::load_npy<double>("values.npy"), 7, 12);
  resumed.add_histogram("integers", tt::arange(10), 7, 2);
  resumed.add_histogram("none", tt::full({3}, std::numeric_limits<float>::quiet_NaN()), 7);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.at(0) == "events") {
    write_events(arguments.at(1));
    return 0;
  }
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    copy_npy<float>(arguments[i], "float32");
    copy_npy<double>(arguments[i], "float64");
    copy_npy<std::int64_t>(arguments[i], "int64");
    copy_npy<bool>(arguments[i], "bool");
    copy_npy<tt::half>(arguments[i], "float16");
    copy_npy<tt::bfloat16>(arguments[i], "bfloat16");
    copy_npy<std::uint8_t>(arguments[i], "uint8");
    copy_npy<std::int8_t>(arguments[i], "int8");
    copy_npy<std::int32_t>(arguments[i], "int32");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
