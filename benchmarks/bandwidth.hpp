// Measures how fast some threads can read memory that is in no cache.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <tinytensor.hpp>
#include <vector>

namespace bench {

class Bandwidth {
 public:
  /// Bytes a second, by the best of several ways to read.
  [[nodiscard]] double measure(int threads) const {
    return std::max({pass<1>(threads), pass<4>(threads), pass<8>(threads), pass<12>(threads)});
  }

 private:
  static constexpr std::int64_t count = std::int64_t{1} << 26U;
  static constexpr std::int64_t words_in_a_line = 8;

  /// One word brings in its whole cache line, so no arithmetic can hold this up.
  template <int Streams>
  static std::int64_t read(const std::int64_t* words, std::int64_t length) {
    // An odd number of lines apart, the streams fall into different sets of the caches.
    const std::int64_t lines = (length / words_in_a_line / Streams - 1) | 1;
    std::int64_t sum = 0;
    for (std::int64_t line = 0; line < lines; ++line) {
#pragma GCC unroll 12
      for (int s = 0; s < Streams; ++s) sum += words[(s * lines + line) * words_in_a_line];
    }
    return sum;
  }

  template <int Streams>
  [[nodiscard]] double pass(int threads) const {
    const std::int64_t share = count / threads;
    std::atomic<std::int64_t> lines_read = 0;
    const auto work = [&](int part) {
      lines_read += read<Streams>(ones_.data() + part * share, share);
    };
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> others;
    for (int part = 1; part < threads; ++part) others.emplace_back(work, part);
    work(0);
    for (std::thread& other : others) other.join();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    return static_cast<double>(lines_read * words_in_a_line * 8) / seconds.count();
  }

  /// 512 MiB, on huge pages where the system has them.
  tinytensor::Tensor<std::int64_t> ones_ = tinytensor::ones<std::int64_t>({count});
};

}  // namespace bench
