// The tiles of Winograd's convolution F(2 x 2, 3 x 3): their places, transforms and products.
//
// Along one axis, two outputs of three taps `g` over four pixels `d` take four products, not six:
//
//   m0 = (d0 - d2) g0      m1 = (d1 + d2) (g0 + g1 + g2)      y0 = m0 + (m1 + m2) / 2
//   m3 = (d3 - d1) g2      m2 = (d2 - d1) (g0 - g1 + g2)      y1 = m3 + (m1 - m2) / 2
//
// Along both, a tile of 2 x 2 outputs takes 16 products, not 36. Each of these 16 *points* is
// summed over the channels by a matrix product of its own.
//
// Larger tiles would save more, but only this one keeps `d3` out of `y0` and `d0` out of `y1`. So
// no pixel touches an output whose window it is not in, however large it is.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "tinytensor/backend/convolution.hpp"
#include "tinytensor/backend/cpu/copy.hpp"
#include "tinytensor/backend/cpu/product.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace winograd {

inline constexpr Index taps = 9;
inline constexpr Index points = 16;

// The transforms along one axis.

struct FromPixels {
  template <class P>
  TINYTENSOR_INLINE static std::array<P, 4> of(const std::array<P, 4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  }
};

struct FromTaps {
  template <class P>
  TINYTENSOR_INLINE static std::array<P, 4> of(const std::array<P, 3>& g) {
    return {g[0], g[0] + g[2] + g[1], g[0] + g[2] - g[1], g[2]};
  }
};

struct ToOutputs {
  template <class P>
  TINYTENSOR_INLINE static std::array<P, 2> of(const std::array<P, 4>& m) {
    return {fma(m[1] + m[2], P(0.5), m[0]), fma(m[1] - m[2], P(0.5), m[3])};
  }
};

// The weight's gradient goes the other way, through the transposes of the last two.

struct FromOutputs {
  template <class P>
  TINYTENSOR_INLINE static std::array<P, 4> of(const std::array<P, 2>& y) {
    return {y[0], y[0] + y[1], y[0] - y[1], y[1]};
  }
};

struct ToTaps {
  template <class P>
  TINYTENSOR_INLINE static std::array<P, 3> of(const std::array<P, 4>& m) {
    const P both = (m[1] + m[2]) * 0.5;
    return {m[0] + both, (m[1] - m[2]) * 0.5, m[3] + both};
  }
};

/// Applies `Rule` along both axes of the square `load(row, column)`, whose side is `From`, and
/// calls `store(row, column, pack)` for each element of the result, whose side is `To`.
template <class Rule, class P, std::size_t From, std::size_t To, class Load, class Store>
TINYTENSOR_INLINE void transform(const Load& load, const Store& store) {
  std::array<std::array<P, From>, To> half;
#pragma GCC unroll 4
  for (std::size_t j = 0; j < From; ++j) {
    std::array<P, From> column;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < From; ++i) column[i] = load(Index(i), Index(j));
    const std::array<P, To> mixed = Rule::of(column);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < To; ++i) half[i][j] = mixed[i];
  }
#pragma GCC unroll 4
  for (std::size_t i = 0; i < To; ++i) {
    const std::array<P, To> row = Rule::of(half[i]);
#pragma GCC unroll 4
    for (std::size_t j = 0; j < To; ++j) store(Index(i), Index(j), row[j]);
  }
}

/// The larger of two packs that hold no NaN.
template <class P>
TINYTENSOR_INLINE P larger(const P& a, const P& b) {
  return where(a > b, a, b);
}

/// Sees the padded images of a batch as one tall image. A *strip* is one row of its tiles.
struct Tiling {
  explicit Tiling(const Window& window)
      : down(ceil_div(window.output.height, 2)),
        across(ceil_div(window.output.width, 2)),
        strips(window.batch * down) {}

  [[nodiscard]] Index tiles() const { return strips * across; }
  /// The size of one padded image.
  [[nodiscard]] Index height() const { return 2 * down + 2; }
  [[nodiscard]] Index width() const { return 2 * across + 2; }
  /// The first of a strip's four rows.
  [[nodiscard]] Index top(Index strip) const { return strip / down * height() + strip % down * 2; }
  /// How many of `count` strips to take at a time, so that they stay in the cache.
  [[nodiscard]] Index per_band(Index count) const {
    return even_step(count, std::max<Index>(ceil_div(96, across), 2), 1);
  }
  /// The most rows that so many strips can span.
  [[nodiscard]] Index most_rows(Index count) const {
    return 2 * count + 2 * (ceil_div(count - 1, down) + 1);
  }

  Index down;
  Index across;
  Index strips;
};

/// Whether a convolution is of the kind that tiles compute, with enough channels that the products
/// outweigh the transforms, and enough pixels to repay the work that is done once for the weights.
/// `overhead` is that work for one pair of channels, counted in multiplications.
template <class T>
bool pays(const ConvolutionShape& shape, Index overhead) {
  if (shape.size != Pair(3) || shape.stride != Pair(1) || shape.dilation != Pair(1)) return false;
  // The transforms cost about as much as four more points.
  const Index saved =
      taps * shape.batch * shape.output_pixels() - (points + 4) * Tiling(shape).tiles();
  const Index least_channels = std::max<Index>(24, 2 * active_tiles<T>().vector_width);
  return shape.groups == 1 && saved > overhead &&
         std::min(shape.in_channels, shape.out_channels) >= least_channels;
}

/// A copy of the rows of a few strips, channels-last, with zeros for the padding and for the
/// channels that fill the last vector.
template <class T>
class Band {
 public:
  /// `size` and `padding` are those of one of the images. It can hold `strips` strips.
  Band(const Tiling& tiling, const Images<T>& images, Index channels, Pair size, Pair padding,
       Index strips)
      : tiling_(tiling),
        images_(images),
        channels_(channels),
        size_(size),
        padding_(padding),
        pitch_(round_up(channels, active_tiles<T>().vector_width)),
        room_(tiling.most_rows(strips) * row_pitch()) {
    std::fill_n(room_.data(), tiling.most_rows(strips) * row_pitch(), T{0});
  }

  /// Copies in the strips from `first` to `end - 1`.
  TINYTENSOR_NOINLINE void read(Index first, Index end) {
    top_ = tiling_.top(first);
    rows_ = tiling_.top(end - 1) + 4 - top_;
    const Shape strides{0, 1, row_pitch(), pitch_};
    for (Index row = 0; row < rows_;) {
      T* const to = room_.data() + row * row_pitch();
      const Index image = (top_ + row) / tiling_.height();
      const Index y = (top_ + row) % tiling_.height() - padding_.height;
      if (y < 0 || y >= size_.height) {
        std::fill_n(to, row_pitch(), T{0});
        ++row;
        continue;
      }
      const Shape sizes{1, channels_, std::min(size_.height - y, rows_ - row), size_.width};
      copy_part({{sizes, {strides, images_.strides}},
                 sizes.numel(),
                 sizeof(T),
                 to + padding_.width * pitch_,
                 images_.data + image * images_.strides[0] + y * images_.strides[2]});
      row += sizes[2];
    }
  }

  /// What reading up to strip `end - 1` will need beyond the rows that it holds. That is one
  /// stretch of memory if the images are dense and channels-last; otherwise this is empty.
  [[nodiscard]] Lookahead upcoming(Index end) const {
    const Shape& strides = images_.strides;
    const auto offset = [&](Index row) {
      const Index y = std::clamp<Index>(row % tiling_.height() - padding_.height, 0, size_.height);
      return row / tiling_.height() * strides[0] + y * strides[2];
    };
    const Index begin = offset(top_ + rows_);
    const Index count = offset(tiling_.top(end - 1) + 4) - begin;
    if (strides[1] != 1 || strides[3] != channels_ || count <= 0) return {};
    return {images_.data + begin, count};
  }

  [[nodiscard]] const T* data() const { return room_.data(); }
  [[nodiscard]] Index pixels() const { return rows_ * tiling_.width(); }
  /// The distances between two pixels and between two rows.
  [[nodiscard]] Index pitch() const { return pitch_; }
  [[nodiscard]] Index row_pitch() const { return tiling_.width() * pitch_; }
  /// The number of a strip's first pixel.
  [[nodiscard]] Index corner(Index strip) const {
    return (tiling_.top(strip) - top_) * tiling_.width();
  }

 private:
  Tiling tiling_;
  Images<T> images_;
  Index channels_;
  Pair size_;
  Pair padding_;
  Index pitch_;
  Scratch<T> room_;
  Index top_ = 0;
  Index rows_ = 0;
};

/// A matrix for each point, with a row for each tile. Rows and matrices lie an odd number of cache
/// lines apart, so that they do not all compete for one set of the cache.
template <class T>
class PointMatrices {
 public:
  PointMatrices(Index rows, Index columns)
      : pitch_(odd_lines(columns)), stride_(odd_lines(rows * pitch_)), room_(points * stride_) {}

  [[nodiscard]] T* at(Index point) const { return room_.data() + point * stride_; }
  /// The distances between two rows and between two matrices.
  [[nodiscard]] Index pitch() const { return pitch_; }
  [[nodiscard]] Index stride() const { return stride_; }

 private:
  static Index odd_lines(Index count) {
    constexpr Index line = line_bytes / Index{sizeof(T)};
    const Index lines = ceil_div(count, line);
    return (lines < 4 ? lines : lines | 1) * line;
  }

  Index pitch_;
  Index stride_;
  Scratch<T> room_;
};

/// Transforms the `count` tiles of a band whose first pixels are `corners`.
template <class T>
TINYTENSOR_NOINLINE void transform_pixels(const PointMatrices<T>& result, const Band<T>& band,
                                          const Index* corners, Index count) {
  vectorized<T>([=, data = band.data(), pitch = band.pitch(), row_pitch = band.row_pitch(),
                 out = result.at(0), out_pitch = result.pitch(),
                 stride = result.stride()]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index tile = 0; tile < count; ++tile) {
      for (Index c = 0; c < pitch; c += P::width) {
        const T* const from = data + corners[tile] * pitch + c;
        T* const to = out + tile * out_pitch + c;
        transform<FromPixels, P, 4, 4>(
            [&](Index i, Index j)
                TINYTENSOR_INLINE_LAMBDA { return P::load(from + i * row_pitch + j * pitch); },
            [&](Index i, Index j, const P& value)
                TINYTENSOR_INLINE_LAMBDA { value.store(to + (4 * i + j) * stride); });
      }
    }
  });
}

/// The offsets of an axis, as the table that a product's tiles read.
class Offsets {
 public:
  explicit Offsets(const Axis& axis) : table_(axis.size()) { axis.list(0, axis.size(), data()); }
  [[nodiscard]] Index* data() const { return table_.data(); }

 private:
  Scratch<Index> table_;
};

/// How the output channels are cut into the panels of a product.
template <class T>
struct Columns {
  explicit Columns(Index channels)
      : count(channels),
        width(even_step(ceil_div(channels, tiles.vector_width),
                        std::min(tiles.most_vectors, most_width / tiles.vector_width), 1) *
              tiles.vector_width),
        panels(ceil_div(channels, width)) {}

  /// A panel's columns, and that number rounded up to whole vectors.
  [[nodiscard]] Index in(Index panel) const { return std::min(width, count - panel * width); }
  [[nodiscard]] Index padded(Index panel) const { return round_up(in(panel), tiles.vector_width); }

  /// A matrix for each point, `stride` apart.
  template <class Element>
  struct Stack {
    Element* data;
    Index stride = 0;
  };

  /// `C = A B` or `C += A B` for `count` points. B is laid out as `panel` is, and C gets the
  /// padding too. The rows and the depth of A, and the rows of C, are tables of offsets.
  struct Products {
    Index count;
    Stack<const T> a;
    const Index* a_rows;
    Index rows;
    const Index* a_depth;
    Index depth;
    Stack<const T> b;
    Index panel;
    Stack<T> c;
    const Index* c_rows;
    bool accumulate = false;
    /// Fetched evenly during the products.
    Lookahead upcoming{};
  };

  /// Calls `before(point)` ahead of each product.
  template <class Before>
  void multiply(const Products& job, const Before& before) const {
    const Index columns = padded(job.panel);
    const Index slice = even_step(job.depth, 128, 1);
    Lookahead upcoming = job.upcoming;
    upcoming.pace(job.count * ceil_div(job.rows, 6) * ceil_div(job.depth, slice));
    for (Index point = 0; point < job.count; ++point) {
      before(point);
      for (Index k = 0; k < job.depth; k += slice) {
        tiles.multiply({job.rows, columns, std::min(slice, job.depth - k),
                        job.a.data + point * job.a.stride, job.a_rows, job.a_depth + k,
                        job.b.data + point * job.b.stride + k * columns, columns,
                        job.c.data + point * job.c.stride, job.c_rows,
                        job.accumulate || k > 0 ? nullptr : no_bias<T>.data(), Pairs::none,
                        Ahead{0, 0}, &upcoming});
      }
    }
  }

  /// Whether all points of all panels, `stride` elements each, stay in the cache unasked.
  [[nodiscard]] bool stay_cached(Index stride) const {
    return points * panels * stride * Index{sizeof(T)} < 128 * 1024;
  }

  static constexpr Index most_width = 64;
  Tiles<T> tiles = active_tiles<T>();
  Index count;
  Index width;
  Index panels;
};

/// One thread's strips and panels.
struct Share {
  Index first_strip;
  Index end_strip;
  Index first_panel;
  Index end_panel;
};

/// Shares out the work. A thread that takes some strips goes through all the weights, and one that
/// takes some panels transforms all the pixels. So the strips are cut only while they outweigh the
/// weights.
class Shares {
 public:
  template <class T>
  Shares(const Tiling& tiling, Index in_channels, const Columns<T>& columns)
      : strips_(tiling.strips), panels_(columns.panels) {
    const Index parts =
        parts_for(points * product_cost(tiling.tiles(), columns.count, in_channels));
    const Index wanted = std::max(2 * tiling.tiles() / columns.count, ceil_div(parts, panels_));
    by_strips_ = std::clamp<Index>(wanted, 1, std::min(parts, strips_));
    by_panels_ = std::min(parts / by_strips_, panels_);
    by_strips_ = std::min(parts / by_panels_, strips_);
  }

  [[nodiscard]] Index by_strips() const { return by_strips_; }

  /// Calls `body(which of the by_strips, share)` on all threads.
  template <class Body>
  void for_each(const Body& body) const {
    for_each_part(by_strips_ * by_panels_, [&](Index part) {
      const Index s = part / by_panels_;
      const Index p = part % by_panels_;
      body(s, Share{strips_ * s / by_strips_, strips_ * (s + 1) / by_strips_,
                    panels_ * p / by_panels_, panels_ * (p + 1) / by_panels_});
    });
  }

 private:
  Index strips_;
  Index panels_;
  Index by_strips_ = 1;
  Index by_panels_ = 1;
};

}  // namespace winograd
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
