// The rows of linear algebra and of the Fourier transforms, which run only on the CPU.
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

namespace linalg = tt::linalg;
namespace fft = tt::fft;

template <class T>
tt::Variable<T> on_cpu(const Call<T>& a, std::size_t i) {
  return tt::to(a[i], tt::Device::cpu());
}

/// Moves the results to the device that the call's input came from.
template <class T>
Results moved_back(const Call<T>& a, Results results) {
  for (tt::detail::NodePtr& node : results.nodes) {
    node = tt::detail::node_of(tt::to(tt::detail::variable<T>(node), a[0].device()));
  }
  return results;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
/// In the call, `x` is the input.
#define CPU_ROW(name, signature, ...)                            \
  ROW(name, signature, moved_back(a, [&]() -> Results {          \
        [[maybe_unused]] const tt::Variable<T> x = on_cpu(a, 0); \
        return __VA_ARGS__;                                      \
      }()))
#define NORM(name, function, order, usual_dims)                                       \
  CPU_ROW(name, "input " order " dim keepdim",                                        \
          py::isinstance<py::str>(a.object(1))                                        \
              ? function(x, a.get(1, std::string()), a.get(2, usual_dims), a.flag(3)) \
          : a.has(1) ? function(x, a.get(1, 0.0), a.get(2, usual_dims), a.flag(3))    \
                     : tt::linalg::norm(x, {}, a.get(2, usual_dims), a.flag(3)))
#define ALONG_ONE(name, input)                                                      \
  CPU_ROW(fft.name, "input n dim norm",                                             \
          fft::name(input, a.options(1, &fft::FftOptions::n, &fft::FftOptions::dim, \
                                     &fft::FftOptions::norm)))
#define ALONG_SEVERAL(name, input) \
  CPU_ROW(fft.name, "input s dim norm", fft::name(input, several_dims(a)))
// NOLINTEND(bugprone-macro-parentheses)

inline fft::FftnOptions several_dims(const Arguments& a) {
  return {.s = a.dims(1), .dim = a.dims(2), .norm = a.get(3, fft::FftnOptions().norm)};
}

template <class T>
Results listed(const linalg::SignAndLogarithm<tt::Variable<T>>& found) {
  return std::vector{found.sign, found.logabsdet};
}

template <class T>
Results listed(const linalg::QrResult<tt::Variable<T>>& found) {
  return std::vector{found.Q, found.R};
}

template <class T>
Results listed(const linalg::EighResult<tt::Variable<T>>& found) {
  return std::vector{found.eigenvalues, found.eigenvectors};
}

template <class T>
Results listed(const linalg::SvdResult<tt::Variable<T>>& found) {
  return std::vector{found.U, found.S, found.Vh};
}

/// One variant in op_db passes two factors, whose product has a low rank.
template <class T>
Results pinv(const Call<T>& a, const tt::Variable<T>& x) {
  if (a.has(1)) return linalg::pinv(tt::matmul(x, tt::transpose(on_cpu(a, 1), -2, -1)));
  return linalg::pinv(x,
                      {.rtol = a.is_tensor(2) ? a[2].item() : a.get(2, std::optional<double>())});
}

template <class T>
Results stft(const Call<T>& a, const tt::Variable<T>& x) {
  using Options = tt::StftOptions<T>;
  const auto options = a.options(3, &Options::hop_length, &Options::center, &Options::onesided);
  return a.has(2) ? tt::stft(x, a.whole(1), on_cpu(a, 2), options)
                  : tt::stft(x, a.whole(1), options);
}

// clang-format off
template <class T>
std::vector<Row<T>> rows() {
  using Triangular = linalg::SolveTriangularOptions;
  return {
      NORM(norm, tt::norm, "p", tt::Shape()),
      NORM(linalg.norm, linalg::norm, "ord", tt::Shape()),
      NORM(linalg.matrix_norm, linalg::matrix_norm, "ord", tt::Shape({-2, -1})),
      CPU_ROW(linalg.solve, "A B left", linalg::solve(x, on_cpu(a, 1), a.options(2, &linalg::SolveOptions::left))),
      CPU_ROW(linalg.solve_triangular, "A B upper left unitriangular",
              linalg::solve_triangular(x, on_cpu(a, 1), a.options(2, &Triangular::upper, &Triangular::left,
                                                                  &Triangular::unitriangular))),
      CPU_ROW(linalg.inv, "A", linalg::inv(x)),
      CPU_ROW(linalg.matrix_power, "A n", linalg::matrix_power(x, a.whole(1))),
      CPU_ROW(linalg.det, "A", linalg::det(x)),
      CPU_ROW(linalg.slogdet, "A", listed(linalg::slogdet(x))),
      CPU_ROW(logdet, "input", tt::logdet(x)),
      CPU_ROW(linalg.cholesky, "A upper", linalg::cholesky(x, a.options(1, &linalg::CholeskyOptions::upper))),
      CPU_ROW(linalg.qr, "A mode", listed(linalg::qr(x, a.get(1, std::string("reduced"))))),
      CPU_ROW(linalg.eigh, "A UPLO", listed(linalg::eigh(x, a.get(1, std::string("L"))))),
      CPU_ROW(linalg.eigvalsh, "A UPLO", linalg::eigvalsh(x, a.get(1, std::string("L")))),
      CPU_ROW(linalg.svd, "A full_matrices", listed(linalg::svd(x, a.options(1, &linalg::SvdOptions::full_matrices)))),
      CPU_ROW(linalg.svdvals, "A", linalg::svdvals(x)),
      CPU_ROW(linalg.pinv, "A second_factor rtol", pinv(a, x)),
      ALONG_ONE(fft, fft::as_complex(x)), ALONG_ONE(ifft, fft::as_complex(x)),
      ALONG_ONE(rfft, x), ALONG_ONE(irfft, fft::as_complex(x)),
      ALONG_SEVERAL(fft2, fft::as_complex(x)), ALONG_SEVERAL(ifft2, fft::as_complex(x)),
      ALONG_SEVERAL(rfft2, x), ALONG_SEVERAL(irfft2, fft::as_complex(x)),
      ALONG_SEVERAL(fftn, fft::as_complex(x)), ALONG_SEVERAL(ifftn, fft::as_complex(x)),
      ALONG_SEVERAL(rfftn, x), ALONG_SEVERAL(irfftn, fft::as_complex(x)),
      ROW(fft.fftshift, "input dim", fft::fftshift(a[0], a.dims(1))),
      ROW(fft.ifftshift, "input dim", fft::ifftshift(a[0], a.dims(1))),
      CPU_ROW(stft, "input n_fft window hop_length center onesided return_complex", stft(a, x)),
  };
}
// clang-format on

const Family family(rows<float>(), rows<double>());

}  // namespace
}  // namespace oracle
