// The op cases for products, norms, distances, linear algebra and Fourier transforms.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "op_cases.hpp"

namespace op_cases {

template <class T>
void add_contractions(Table<T>& table) {
  using V = tt::Variable<T>;
  const auto einsum = [&](const std::string& equation, const std::vector<tt::Shape>& shapes) {
    table.add("einsum", [=](Inputs<T>& in) {
      std::vector<V> operands;
      operands.reserve(shapes.size());
      for (const tt::Shape& shape : shapes) operands.push_back(in.normal(shape));
      return tt::einsum(equation, operands);
    });
  };
  einsum("...qd,...kd->...kq", {{2, 1, 3, 5}, {3, 4, 5}});
  einsum("iij,jk,kl", {{3, 3, 4}, {4, 2}, {2, 5}});
  // clang-format off
  table.each("tensordot", {{2, 3, 2}}, [](const V& x) { return tt::tensordot(x, tt::exp(x), {0, 1}, {2, 1}); });
  table.each("addmm", {{3, 3}}, [](const V& x) { return tt::addmm(tt::mv(x, tt::sum(x, 0)), x, x, {.beta = 0.5, .alpha = 2}); });
  table.each("baddbmm", {{2, 3, 3}}, [](const V& x) { return tt::baddbmm(x, x, tt::bmm(x, x), {.beta = 0}); });
  table.each("outer", {{4}}, [](const V& x) { return tt::kron(tt::outer(x, x), x) * tt::dot(x, x); });
  table.each("cross", {{3, 2}}, [](const V& x) { return tt::cross(x, tt::exp(x)); });
  // clang-format on
  table.add("bilinear", [](Inputs<T>& in) {
    const std::vector x{in.normal({2, 3}), in.normal({2, 4}), in.normal({5, 3, 4}), in.normal({5})};
    return tt::bilinear(x[0], x[1], x[2], x[3]);
  });
}

template <class T>
void add_distances(Table<T>& table) {
  using V = tt::Variable<T>;
  for (const double order : {2.0, 1.0, 0.0, 0.5, 1.5, 3.0, HUGE_VAL, -HUGE_VAL}) {
    // With zeros and ties, and a last vector that is all zero.
    table.add("vector_norm", [=](Inputs<T>& in) {
      return tt::linalg::vector_norm(tt::pad(in.tied({3, 6}), {0, 0, 0, 1}), order, 1);
    });
  }
  // clang-format off
  table.each("vector_norm_whole", {{}, {0, 3}, {5, 37}}, [](const V& x) { return tt::norm(x); });
  table.each("vector_norm_negative", {{3, 2, 4}}, [](const V& x) { return tt::norm(x, -1.5, {0, 2}, true); });
  table.each("normalize", {{3, 7}}, [](const V& x) { return tt::normalize(x); });
  table.each("cosine_similarity", {{3, 7}}, [](const V& x) { return tt::cosine_similarity(x, tt::sum(x, 0)); });
  table.each("cdist", {{2, 4, 3}}, [](const V& x) { return tt::cdist(x, x); });
  table.each("cdist_by_product", {{27, 3}}, [](const V& x) { return tt::cdist(x, tt::exp(x)); });
  // clang-format on
  table.add("cosine_embedding_loss", [](Inputs<T>& in) {
    const std::vector x{in.normal({8, 3}), in.normal({8, 3})};
    return tt::cosine_embedding_loss(x[0], x[1], in.indices(2, {8}) * 2 - 1, {.margin = -0.2});
  });
  table.add("triplet_margin_loss", [](Inputs<T>& in) {
    const std::vector x{in.normal({8, 3}), in.normal({8, 3}), in.normal({8, 3})};
    return tt::triplet_margin_loss(x[0], x[1], x[2], {.swap = true});
  });
}

/// A case for each shape, of an op that runs only on the CPU.
template <class T>
void each_on_cpu(Table<T>& table, const std::string& name, const std::vector<tt::Shape>& shapes,
                 typename Table<T>::V (*op)(const typename Table<T>::V&)) {
  for (const tt::Shape& shape : shapes) {
    table.add(name, [=](Inputs<T>& in) { return op(tt::to(in.normal(shape), tt::Device::cpu())); });
  }
}

/// The elements of several results, as one.
template <class V>
V together(std::vector<V> results) {
  for (V& each : results) each = tt::flatten(each);
  return tt::cat(results);
}

template <class T>
void add_linear_algebra(Table<T>& table) {
  using V = tt::Variable<T>;
  namespace linalg = tt::linalg;
  each_on_cpu(table, "solve", {{0, 0}, {2, 9, 9}},
              [](const V& x) { return linalg::solve(x, tt::exp(tt::sum(x, 0))); });
  each_on_cpu(table, "solve_triangular", {{2, 5, 5}}, [](const V& x) {
    const V y = linalg::solve_triangular(x, tt::select(x, 0, 0), {.upper = true, .left = false});
    return linalg::solve_triangular(x, y, {.upper = true, .unitriangular = true});
  });
  each_on_cpu(table, "inv", {{2, 7, 7}}, [](const V& x) { return linalg::inv(x); });
  each_on_cpu(table, "det", {{1, 1}, {2, 6, 6}}, [](const V& x) { return linalg::det(x); });
  each_on_cpu(table, "slogdet", {{3, 6, 6}}, [](const V& x) {
    const auto [sign, logarithm] = linalg::slogdet(x);
    return sign + logarithm;
  });
  each_on_cpu(table, "cholesky", {{2, 7, 12}},
              [](const V& x) { return linalg::cholesky(tt::matmul(x, tt::transpose(x, 1, 2))); });
  each_on_cpu(table, "qr", {{2, 9, 5}, {3, 7}}, [](const V& x) {
    const auto [q, r] = linalg::qr(x);
    return together<V>({q, r});
  });
  each_on_cpu(table, "eigh", {{1, 1}, {2, 9, 9}}, [](const V& x) {
    const auto [values, vectors] = linalg::eigh(x);
    return together<V>({values, vectors});
  });
  each_on_cpu(table, "svd", {{2, 9, 5}, {4, 4}, {3, 7}}, [](const V& x) {
    const auto [u, s, vh] = linalg::svd(x);
    return together<V>({u, s, vh});
  });
  each_on_cpu(table, "pinv", {{2, 7, 3}, {3, 5}}, [](const V& x) { return linalg::pinv(x); });
}

template <class T>
void add_fourier_transforms(Table<T>& table) {
  using V = tt::Variable<T>;
  namespace fft = tt::fft;
  // Lengths with small factors only, and with a large prime one.
  each_on_cpu(table, "fft", {{1, 2}, {3, 360, 2}, {2, 74, 2}},
              [](const V& x) { return fft::fft(x); });
  each_on_cpu(table, "ifft2", {{5, 3, 4, 2}}, [](const V& x) {
    return fft::fftshift(fft::ifft2(x, {.s = {6, 3}, .dim = {0, 2}, .norm = "forward"}), {0, 2});
  });
  each_on_cpu(table, "rfft2", {{6, 5}}, [](const V& x) {
    return fft::irfft2(tt::tanh(fft::rfft2(x, {.norm = "ortho"})), {.s = x.shape()});
  });
  each_on_cpu(table, "stft", {{2, 40}}, [](const V& x) {
    return tt::stft(x, 12, {.hop_length = 5, .win_length = 9, .window = tt::hann_window<T>(9)});
  });
}

template <class T>
void add_algebra(Table<T>& table) {
  add_contractions(table);
  add_distances(table);
  add_linear_algebra(table);
  add_fourier_transforms(table);
}

}  // namespace op_cases
