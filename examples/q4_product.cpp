// A product with 4-bit weights, written with AVX2 intrinsics, and swept by generate_kernel_test.
// Run it, and then `python generated/q4_product.py`. Given any argument, the kernel has a fault.
#include <cstdint>
#include <cstring>
#include <iostream>
#include <tinytensor.hpp>
#include <tuple>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tt = tinytensor;

namespace {

// The kernel. A block of ggml's Q4_0 is a half-precision scale, and 16 bytes for 32 weights: first
// all the low halves and then all the high ones. A weight is (its 4 bits - 8) * the scale.
constexpr std::int64_t block_bytes = 18;

float scale_of(const std::uint8_t* block) {
  tt::half scale{};
  std::memcpy(static_cast<void*>(&scale), block, sizeof scale);
  return static_cast<float>(scale);
}

float plain_dot(const float* x, const std::uint8_t* block, std::int64_t blocks) {
  float sum = 0;
  for (; blocks > 0; --blocks, block += block_bytes, x += 32) {
    for (int i = 0; i < 32; ++i) {
      const int code = i < 16 ? block[2 + i] % 16 : block[2 + i - 16] / 16;
      sum += x[i] * static_cast<float>(code - 8) * scale_of(block);
    }
  }
  return sum;
}

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics): `dot` asks the processor first
[[gnu::target("avx2,fma")]] float avx2_dot(const float* x, const std::uint8_t* block,
                                           std::int64_t blocks) {
  __m256 sums = _mm256_setzero_ps();
  for (; blocks > 0; --blocks, block += block_bytes, x += 32) {
    __m256 part = _mm256_setzero_ps();
    for (std::int64_t i = 0; i < 32; i += 8) {
      const __m256i bytes = _mm256_cvtepu8_epi32(_mm_loadu_si64(block + 2 + i % 16));
      const __m256i codes =
          i < 16 ? _mm256_and_si256(bytes, _mm256_set1_epi32(15)) : _mm256_srli_epi32(bytes, 4);
      const __m256 weights = _mm256_cvtepi32_ps(_mm256_sub_epi32(codes, _mm256_set1_epi32(8)));
      part = _mm256_fmadd_ps(_mm256_loadu_ps(x + i), weights, part);
    }
    sums = _mm256_fmadd_ps(part, _mm256_set1_ps(scale_of(block)), sums);
  }
  __m128 four = _mm_add_ps(_mm256_castps256_ps128(sums), _mm256_extractf128_ps(sums, 1));
  four = _mm_hadd_ps(four, four);
  return _mm_cvtss_f32(_mm_hadd_ps(four, four));
}
// NOLINTEND(portability-simd-intrinsics)
#endif

float dot(const float* x, const std::uint8_t* row, std::int64_t blocks) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return avx2_dot(x, row, blocks);
  }
#endif
  return plain_dot(x, row, blocks);
}

/// [m, k] times the transpose of [n, k]. With `faulty`, it takes the blocks only in pairs.
void product(float* out, const float* x, const std::uint8_t* weights, std::int64_t m,
             std::int64_t n, std::int64_t k, bool faulty) {
  const std::int64_t blocks = k / 32;
  for (std::int64_t i = 0; i < m * n; ++i) {
    const std::uint8_t* row = weights + i % n * blocks * block_bytes;
    out[i] = dot(x + i / n * k, row, faulty ? blocks / 2 * 2 : blocks);
  }
}

// The check.

tt::Tensor<std::uint8_t> random_blocks(std::int64_t n, std::int64_t k) {
  auto bytes = tt::cast<std::uint8_t>(tt::randint(0, 256, {n, k / 32 * block_bytes}));
  const auto scales = tt::cast<tt::half>(tt::rand({n * k / 32}) + 0.5);
  for (std::int64_t i = 0; i < scales.numel(); ++i) {
    std::memcpy(bytes.mutable_data() + i * block_bytes, scales.data() + i, sizeof(tt::half));
  }
  return bytes;
}

}  // namespace

int main(int argc, char** /*argv*/) try {
  const auto forward = [&](tt::Context<float>& context) {
    const auto x = context.input(0);
    const auto weights = context.input<std::uint8_t>(1);
    const std::int64_t m = x.size(0), n = weights.size(0);
    auto out = tt::empty({m, n});
    product(out.mutable_data(), x.data(), weights.data(), m, n, x.size(1), argc > 1);
    return out;
  };
  const tt::CustomOp<float> q4_product{
      .name = "q4_product", .torch = "F.linear({0}, dequantize_q4_0({1}))", .forward = forward};
  const auto make_inputs = [](tt::Sweep& sweep) {
    const auto m = sweep.size("m", 1, 48), n = sweep.size("n", 1, 48);
    const auto k = sweep.size("k", 32, 4096, /*step=*/32);
    return std::tuple{tt::randn({m, k}), random_blocks(n, k)};
  };
  tt::generate_kernel_test(q4_product, make_inputs, {.path = "generated/q4_product.py"});
} catch (const tt::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
