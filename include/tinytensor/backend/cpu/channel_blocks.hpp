// Deals the channels of a grouped convolution out to the lanes of vectors, and packs its weights
// so.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tinytensor/backend/convolution.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/tap_plan.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// How a vector of target channels gets at the source channels of its groups.
enum class Reading : std::uint8_t {
  /// Depthwise: each lane reads its own channel.
  own,
  /// A vector holds several groups, and a shuffle hands each lane a channel of its group.
  shuffled,
  /// A vector lies in one group, and each of its channels in turn is broadcast.
  shared
};

/// The target channels of one vector.
struct ChannelBlock {
  Index first;
  Index lanes;
  /// Loads start at this source channel, which is `skipped` before the first that is needed.
  Index source;
  Index skipped;
};

/// For the instruction set in use when it is made. It does not depend on the size of the images.
template <class T>
struct ChannelBlocks {
  Index groups;
  /// The channels of one group.
  Index sources;
  Index targets;
  Pair window;
  Index width = active_width<T>();
  Reading reading = Reading::shared;
  List<ChannelBlock> list;

  ChannelBlocks(const ConvolutionShape& shape, Direction way)
      : groups(shape.groups),
        sources((way == Direction::back ? shape.out_channels : shape.in_channels) / groups),
        targets((way == Direction::back ? shape.in_channels : shape.out_channels) / groups),
        window(shape.size) {
    const Index together = width / std::max(sources, targets);
    if (together > 1) reading = together == width ? Reading::own : Reading::shuffled;
    for (Index group = 0; group < groups; group += std::max<Index>(together, 1)) {
      if (reading == Reading::shared) {
        add_parts_of(group);
      } else {
        add_groups(group, std::min(together, groups - group));
      }
    }
  }

  [[nodiscard]] Index count() const { return static_cast<Index>(list.size()); }

  /// A block's packed weights are [row, column, source, lane].
  [[nodiscard]] Index block_size() const { return window.height * window.width * sources * width; }

  /// A chunk is as many blocks as have their weights in the second-level cache. It is at least two,
  /// so that the blocks which overlap are written by one thread.
  [[nodiscard]] Index chunks() const {
    const Index bytes = count() * block_size() * Index{sizeof(T)};
    return std::max<Index>(std::min(ceil_div(bytes, 128 * 1024), count() / 2), 1);
  }

 private:
  void add_parts_of(Index group) {
    for (Index part = 0; part < targets; part += width) {
      list.push_back({group * targets + part, std::min(width, targets - part), group * sources, 0});
    }
  }

  // The last load steps back, so as to end with the pixel. A depthwise block steps back with it,
  // and computes a few channels a second time.
  void add_groups(Index group, Index taken) {
    const Index source = std::clamp<Index>(groups * sources - width, 0, group * sources);
    if (reading == Reading::own)
      return list.push_back({source, std::min(width, groups), source, 0});
    list.push_back({group * targets, taken * targets, source, group * sources - source});
  }
};

/// A convolution's weights, as `convolve_groups` reads them. They serve any number of calls.
template <class T>
class GroupedWeights {
 public:
  GroupedWeights(const ConvolutionShape& shape, const Images<T>& weight, Direction way)
      : blocks_(shape, way), packed_(blocks_.count() * blocks_.block_size()) {
    const Index group_stride = shape.out_channels / shape.groups * weight.strides[0];
    const Index target_stride = weight.strides[way == Direction::back ? 1 : 0];
    const Index source_stride = weight.strides[way == Direction::back ? 0 : 1];
    parallel_for(blocks_.count(), blocks_.block_size(), [&](Index begin, Index end) {
      for (Index number = begin; number < end; ++number) {
        const ChannelBlock& block = blocks_.list[number];
        std::array<Index, 64 / sizeof(T)> lanes{};
        Index group = block.first / blocks_.targets;
        Index target = block.first % blocks_.targets;
        for (Index lane = 0; lane < block.lanes; ++lane) {
          lanes[lane] = group * group_stride + target * target_stride;
          if (++target == blocks_.targets) {
            target = 0;
            ++group;
          }
        }
        pack(packed_.data() + number * blocks_.block_size(), weight, source_stride, lanes.data());
      }
    });
  }

  [[nodiscard]] const ChannelBlocks<T>& blocks() const { return blocks_; }
  [[nodiscard]] const T* data() const { return packed_.data(); }

 private:
  /// `lanes` has the offset of each lane's filter. An idle lane gets the first filter.
  void pack(T* to, const Images<T>& weight, Index source_stride, const Index* lanes) const {
    for (Index row = 0; row < blocks_.window.height; ++row) {
      for (Index column = 0; column < blocks_.window.width; ++column) {
        const T* const tap = weight.data + row * weight.strides[2] + column * weight.strides[3];
        for (Index source = 0; source < blocks_.sources; ++source) {
          const T* const from = tap + source * source_stride;
          for (Index lane = 0; lane < blocks_.width; lane += 2, to += 2) {
            to[0] = from[lanes[lane]];
            to[1] = from[lanes[lane + 1]];
          }
        }
      }
    }
  }

  ChannelBlocks<T> blocks_;
  Scratch<T> packed_;
};

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
