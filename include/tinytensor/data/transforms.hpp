// torchvision's usual transforms, for images of [channels, height, width]. It needs no library.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <utility>
#include <vector>

#include "tinytensor/data/image_resize.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor::detail {

/// The image, row-major and on the CPU.
inline Tensor<float> checked_image(const char* op, const Tensor<float>& image) {
  check(image.dim() == 3 && image.numel() > 0, op,
        ": expected an image of [channels, height, width], but the shape is ", image.shape());
  return typed<float>(on_host(raw(image)));
}

inline Pair checked_image_size(const char* op, Pair size) {
  check(size.height > 0 && size.width > 0, op, ": size ", size, " must be positive");
  return size;
}

/// What lies outside the image is zero.
inline Tensor<float> crop_image(const Tensor<float>& image, Index top, Index left, Pair size) {
  const Index height = image.size(1);
  const Index width = image.size(2);
  Tensor<float> cropped = zeros({image.size(0), size.height, size.width});
  float* const out = cropped.mutable_data();
  const Index first = std::max<Index>(left, 0);
  const Index count = std::min(left + size.width, width) - first;
  for (Index channel = 0; channel < image.size(0) && count > 0; ++channel) {
    for (Index y = std::max<Index>(top, 0); y < std::min(top + size.height, height); ++y) {
      std::copy_n(image.data() + (channel * height + y) * width + first, count,
                  out + (channel * size.height + y - top) * size.width + first - left);
    }
  }
  return cropped;
}

inline double draw_between(double low, double high) {
  return low + (high - low) * draw(default_generator(), 1).uniform<double>(0);
}

/// From 0 to `most`, both included.
inline Index draw_up_to(Index most) {
  return static_cast<Index>(draw(default_generator(), 1).below(most + 1, 0));
}

}  // namespace tinytensor::detail

namespace tinytensor::data::transforms {

/// Anything that makes a new image of an image, such as a lambda.
using Transform = std::function<Tensor<float>(const Tensor<float>&)>;

/// Applies transforms one after the other.
class Compose {
 public:
  /// In the order in which they are applied.
  Compose(std::initializer_list<Transform> steps) : steps_(steps) {}
  explicit Compose(std::vector<Transform> steps) : steps_(std::move(steps)) {}

  /// The result of the last step.
  Tensor<float> operator()(Tensor<float> image) const {
    for (const Transform& step : steps_) image = step(image);
    return image;
  }

 private:
  std::vector<Transform> steps_;
};

/// Resizes bilinearly, with antialiasing.
class Resize {
 public:
  /// Gives the shorter side this length, and keeps the proportions.
  explicit Resize(std::int64_t shorter_side)
      : size_(detail::checked_image_size("Resize", shorter_side)), keeps_proportions_(true) {}
  /// Gives exactly this height and width: `Resize({224, 224})`.
  explicit Resize(Pair size) : size_(detail::checked_image_size("Resize", size)) {}

  /// The resized image.
  Tensor<float> operator()(const Tensor<float>& image) const {
    const Tensor<float> in = detail::checked_image("Resize", image);
    if (!keeps_proportions_) return detail::resize_image(in, size_.height, size_.width);
    const std::int64_t shorter = std::min(in.size(1), in.size(2));
    return detail::resize_image(in, size_.height * in.size(1) / shorter,
                                size_.width * in.size(2) / shorter);
  }

 private:
  Pair size_;
  bool keeps_proportions_ = false;
};

/// Cuts out the middle. A smaller image is padded with zeros.
class CenterCrop {
 public:
  /// A height and a width, or one number for both.
  explicit CenterCrop(Pair size) : size_(detail::checked_image_size("CenterCrop", size)) {}

  /// The middle of the image.
  Tensor<float> operator()(const Tensor<float>& image) const {
    const Tensor<float> in = detail::checked_image("CenterCrop", image);
    // As Python's round(), llrint takes a half to the even number.
    const auto margin = [](std::int64_t spare) -> std::int64_t {
      return spare < 0 ? spare / 2 : std::llrint(static_cast<double>(spare) / 2);
    };
    return detail::crop_image(in, margin(in.size(1) - size_.height),
                              margin(in.size(2) - size_.width), size_);
  }

 private:
  Pair size_;
};

/// The options of `RandomCrop`.
struct RandomCropOptions {
  /// The zeros that are first added on every side.
  std::int64_t padding = 0;
};

/// Cuts out a part at a random place.
class RandomCrop {
 public:
  /// A height and a width, or one number for both.
  explicit RandomCrop(Pair size, const RandomCropOptions& options = {})
      : size_(detail::checked_image_size("RandomCrop", size)), padding_(options.padding) {
    detail::check(padding_ >= 0, "RandomCrop: padding ", padding_, " is negative");
  }

  /// A part of the image, which with its padding must be large enough.
  Tensor<float> operator()(const Tensor<float>& image) const {
    const Tensor<float> in = detail::checked_image("RandomCrop", image);
    const std::int64_t spare_rows = in.size(1) + 2 * padding_ - size_.height;
    const std::int64_t spare_columns = in.size(2) + 2 * padding_ - size_.width;
    detail::check(spare_rows >= 0 && spare_columns >= 0, "RandomCrop: size ", size_,
                  " does not fit into an image of ", in.shape(), "; resize it first");
    const std::int64_t top = detail::draw_up_to(spare_rows) - padding_;
    return detail::crop_image(in, top, detail::draw_up_to(spare_columns) - padding_, size_);
  }

 private:
  Pair size_;
  std::int64_t padding_;
};

/// The options of `RandomResizedCrop`.
struct RandomResizedCropOptions {
  /// The least and the most of the image's area that is kept.
  std::array<double, 2> scale = {0.08, 1.0};
  /// The least and the most of the part's width over its height.
  std::array<double, 2> ratio = {3.0 / 4, 4.0 / 3};
};

/// Cuts out a part of random size, proportions and place, and resizes it.
class RandomResizedCrop {
 public:
  /// The result's height and width, or one number for both.
  explicit RandomResizedCrop(Pair size, const RandomResizedCropOptions& options = {})
      : size_(detail::checked_image_size("RandomResizedCrop", size)), options_(options) {
    for (const auto& [least, most] : {options.scale, options.ratio}) {
      detail::check(least > 0 && least <= most && std::isfinite(most),
                    "RandomResizedCrop: scale and ratio must be positive ranges, but one is from ",
                    least, " to ", most);
    }
  }

  /// A resized part of the image. If ten draws in a row do not fit, it is the middle.
  Tensor<float> operator()(const Tensor<float>& image) const {
    const Tensor<float> in = detail::checked_image("RandomResizedCrop", image);
    return detail::resize_image(choose_part(in), size_.height, size_.width);
  }

 private:
  [[nodiscard]] Tensor<float> choose_part(const Tensor<float>& in) const {
    const auto height = static_cast<double>(in.size(1));
    const auto width = static_cast<double>(in.size(2));
    const auto [narrowest, widest] = options_.ratio;
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area =
          height * width * detail::draw_between(options_.scale[0], options_.scale[1]);
      const double ratio = std::exp(detail::draw_between(std::log(narrowest), std::log(widest)));
      const Pair part(std::llrint(std::sqrt(area / ratio)), std::llrint(std::sqrt(area * ratio)));
      if (part.height < 1 || part.height > in.size(1)) continue;
      if (part.width < 1 || part.width > in.size(2)) continue;
      const std::int64_t top = detail::draw_up_to(in.size(1) - part.height);
      return detail::crop_image(in, top, detail::draw_up_to(in.size(2) - part.width), part);
    }
    const Pair part(std::llrint(std::clamp(width / narrowest, 1.0, height)),
                    std::llrint(std::clamp(height * widest, 1.0, width)));
    return detail::crop_image(in, (in.size(1) - part.height) / 2, (in.size(2) - part.width) / 2,
                              part);
  }

  Pair size_;
  RandomResizedCropOptions options_;
};

/// Mirrors some images, left to right.
class RandomHorizontalFlip {
 public:
  /// `p` is the probability of a flip.
  explicit RandomHorizontalFlip(double p = 0.5) : p_(p) {
    detail::check(p >= 0 && p <= 1, "RandomHorizontalFlip: p ", p, " must be from 0 to 1");
  }

  /// The image, or its mirror image.
  Tensor<float> operator()(const Tensor<float>& image) const {
    Tensor<float> in = detail::checked_image("RandomHorizontalFlip", image);
    if (detail::draw_between(0, 1) >= p_) return in;
    Tensor<float> flipped = empty(in.shape());
    float* const out = flipped.mutable_data();
    const std::int64_t width = in.size(2);
    for (std::int64_t start = 0, end = in.numel(); start < end; start += width) {
      std::reverse_copy(in.data() + start, in.data() + start + width, out + start);
    }
    return flipped;
  }

 private:
  double p_;
};

/// Subtracts each channel's mean, and divides by its standard deviation.
class Normalize {
 public:
  /// Each has a number for every channel, or one for all.
  Normalize(std::vector<double> mean, std::vector<double> deviation)
      : mean_(std::move(mean)), std_(std::move(deviation)) {
    for (const double each : std_)
      detail::check(each != 0, "Normalize: a standard deviation is zero");
  }

  /// The normalised image.
  Tensor<float> operator()(const Tensor<float>& image) const {
    const Tensor<float> in = detail::checked_image("Normalize", image);
    Tensor<float> normalised = empty(in.shape());
    float* out = normalised.mutable_data();
    const float* pixel = in.data();
    for (std::int64_t channel = 0; channel < in.size(0); ++channel) {
      const auto for_channel = [&](const std::vector<double>& numbers) {
        detail::check(numbers.size() == 1 || std::ssize(numbers) == in.size(0),
                      "Normalize: ", numbers.size(), " numbers do not suit an image of ",
                      in.shape());
        return static_cast<float>(numbers[static_cast<std::size_t>(channel) % numbers.size()]);
      };
      const float mean = for_channel(mean_);
      const float deviation = for_channel(std_);
      for (std::int64_t left = in.size(1) * in.size(2); left > 0; --left) {
        *out++ = (*pixel++ - mean) / deviation;
      }
    }
    return normalised;
  }

 private:
  std::vector<double> mean_;
  std::vector<double> std_;
};

}  // namespace tinytensor::data::transforms
