// Sums GPU tensors over the ranks through NCCL, where TINYTENSOR_NCCL is defined.
#pragma once

#include <cstddef>

#include "tinytensor/distributed/job.hpp"

#ifdef TINYTENSOR_NCCL
#include <cuda_runtime_api.h>
#include <nccl.h>
#endif

namespace tinytensor::detail {

#ifdef TINYTENSOR_NCCL

/// Works on a stream of its own, beside the one that runs the backward pass.
class Nccl {
 public:
  static constexpr bool available = true;

  /// The first call connects the ranks, so all must make it. The connection lasts until the
  /// process ends: closing it would wait for ranks that may have failed.
  TINYTENSOR_EXPORT static Nccl& get(Device device) {
    static Nccl* const nccl = new Nccl(device);
    check(nccl->device_ == device, "DataParallel: a rank has one GPU, and this one's is ",
          nccl->device_, ", not ", device);
    return *nccl;
  }

  /// Starts to sum a dense tensor in place, after the work that is queued for it.
  void start_sum(const RawTensor& flat) {
    const Current current(device_);
    require(cudaEventRecord(filled_, cuda::current_stream(device_)));
    require(cudaStreamWaitEvent(stream_, filled_, 0));
    void* data = flat.mutable_data();
    const auto count = static_cast<std::size_t>(flat.numel());
    require(ncclAllReduce(data, data, count, type_of(flat.dtype), ncclSum, ranks_, stream_));
  }

  void finish() {
    Job::get().wait_until("backward", [&] {
      ncclResult_t state = ncclSuccess;
      require(ncclCommGetAsyncError(ranks_, &state));
      require(state);
      const cudaError_t status = cudaStreamQuery(stream_);
      if (status != cudaErrorNotReady) require(status);
      return status == cudaSuccess;
    });
  }

 private:
  /// Makes a GPU the thread's current one for a while.
  struct Current {
    explicit Current(Device device) {
      require(cudaGetDevice(&before));
      require(cudaSetDevice(device.index()));
    }
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() { cudaSetDevice(before); }

    int before = 0;
  };

  explicit Nccl(Device device) : device_(device) {
    Job& job = Job::get();
    const Current current(device);
    ncclUniqueId id{};
    if (job.rank == 0) require(ncclGetUniqueId(&id));
    job.start_broadcast(&id, sizeof id, 0);
    job.finish("DataParallel");
    require(ncclCommInitRank(&ranks_, job.size, id, job.rank));
    require(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    require(cudaEventCreateWithFlags(&filled_, cudaEventDisableTiming));
  }

  static ncclDataType_t type_of(DType dtype) {
    if (dtype == DType::float32) return ncclFloat;
    check(dtype == DType::float64, "DataParallel: NCCL cannot sum ", dtype, " gradients");
    return ncclDouble;
  }

  static void require(cudaError_t status) {
    if (status != cudaSuccess) Job::get().give_up(text("CUDA: ", cudaGetErrorString(status)));
  }
  static void require(ncclResult_t status) {
    if (status != ncclSuccess) Job::get().give_up(text("NCCL: ", ncclGetErrorString(status)));
  }

  Device device_;
  ncclComm_t ranks_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t filled_ = nullptr;
};

#else

/// Only discarded statements name its members.
class Nccl {
 public:
  static constexpr bool available = false;
  static Nccl& get(Device device);
  void start_sum(const RawTensor& flat);
  void finish();
};

#endif

}  // namespace tinytensor::detail
