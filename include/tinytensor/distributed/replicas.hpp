// Compares the ranks' copies of a model with rank 0's, and makes them equal to it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/distributed/job.hpp"
#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor::detail {

/// A parameter or buffer of which every rank has a copy.
struct Replicated {
  /// Such as `parameter "fc.weight"`.
  std::string label;
  NodePtr node;
};

inline std::string describe_replicated(const Replicated& member) {
  const RawTensor& value = member.node->value;
  const Shape strides = dense_strides_like(value.shape, value.strides);
  return text(member.label, ", ", value.dtype, ' ', value.shape,
              is_row_major(value.shape, strides) ? "" : text(" with strides ", strides),
              value.device().is_cuda() ? " on a GPU" : "",
              member.node->requires_grad() ? "" : " without gradient");
}

/// Throws on every rank unless all give the same lines, and names the first that differs.
inline void require_same_lines(Job& job, const std::vector<std::string>& lines) {
  std::string own;
  for (const std::string& line : lines) own += line + '\0';
  const std::string first = job.text_of(0, own, "DataParallel");
  std::string complaint;
  if (own != first) {
    auto place = std::mismatch(own.begin(), own.end(), first.begin(), first.end()).first;
    while (place != own.begin() && place[-1] != '\0') --place;
    const auto line_of = [skip = place - own.begin()](const std::string& all) {
      return all.c_str()[skip] == '\0' ? "nothing more" : all.c_str() + skip;
    };
    complaint = text("DataParallel: the ranks differ: where rank 0 has ", line_of(first), ", rank ",
                     job.rank, " has ", line_of(own));
  }
  job.agree(complaint, "DataParallel");
}

/// Rank 0's elements of a tensor, row-major and on the CPU.
inline RawTensor value_on_first_rank(Job& job, const RawTensor& own, const char* action) {
  RawTensor host = job.rank == 0 ? clone(on_host(own))
                                 : RawTensor::allocate(own.dtype, own.shape, Device::cpu());
  job.start_broadcast(host.mutable_data(), host.byte_count(), 0);
  job.finish(action);
  return host;
}

inline void overwrite_replica(const RawTensor& own, const RawTensor& host) {
  const RawTensor source = to_device(host, own.device());
  launch(own.device(), copy_between(own, source));
}

inline void copy_from_first_rank(Job& job, const std::vector<Replicated>& members) {
  if (job.size == 1) return;
  for (const auto& [label, node] : members) {
    // Rank 0 copies too, so that a graph built earlier is stale on all ranks alike.
    overwrite_replica(node->value, value_on_first_rank(job, node->value, "DataParallel"));
  }
}

/// The same in one message, for small tensors. One that is equal already is not written to, so a
/// graph that read it stays valid.
inline void update_from_first_rank(Job& job, const std::vector<Replicated>& members) {
  if (job.size == 1 || members.empty()) return;
  std::string own;
  for (const auto& [label, node] : members) {
    const RawTensor host = on_host(node->value);
    if (host.numel() > 0) own.append(static_cast<const char*>(host.data()), host.byte_count());
  }
  const std::string first = job.text_of(0, own, "DataParallel");
  check(first.size() == own.size(),
        "DataParallel: this rank's buffers differ in size from rank 0's");
  std::size_t at = 0;
  for (const auto& [label, node] : members) {
    const std::size_t bytes = node->value.byte_count();
    if (first.compare(at, bytes, own, at, bytes) != 0) {
      const RawTensor host =
          RawTensor::allocate(node->value.dtype, node->value.shape, Device::cpu());
      std::memcpy(host.mutable_data(), first.data() + at, bytes);
      overwrite_replica(node->value, host);
    }
    at += bytes;
  }
}

/// Throws on every rank unless all have rank 0's bits.
template <Floating T>
void require_same_values(Job& job, const std::vector<Replicated>& members) {
  std::string complaint;
  int drifted = 0;
  for (const auto& [label, node] : members) {
    const RawTensor first = value_on_first_rank(job, node->value, "check_replicas");
    const RawTensor own = on_host(node->value);
    if (own.numel() == 0 || std::memcmp(own.data(), first.data(), own.byte_count()) == 0) continue;
    if (++drifted > 1) continue;
    Widened<T> largest = 0;
    for (Index i = 0; i < own.numel() && !std::isnan(largest); ++i) {
      const Widened<T> a = static_cast<const T*>(own.data())[i];
      const Widened<T> b = static_cast<const T*>(first.data())[i];
      if (a != b) largest = std::max(std::abs(a - b), largest);
    }
    complaint = text("check_replicas: ", label, " on rank ", job.rank,
                     " differs from rank 0's by up to ", largest);
  }
  if (drifted > 1) complaint += text("; ", drifted, " of ", members.size(), " parameters differ");
  job.agree(complaint, "check_replicas");
}

}  // namespace tinytensor::detail
