// Gets large blocks from the system, on huge pages where it has them.
//
// With small pages, a product that reads rows far apart misses the processor's cache of addresses,
// and the prefetcher stops at the end of each page of a weight.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// A block of about a huge page would fill few of its own, so such blocks are cut one after another
/// from a shared region. Each is unmapped by itself, and its addresses are not used again.
class PageSource {
 public:
  /// Null if memory has run out.
  TINYTENSOR_COLD void* take(std::size_t bytes) {
#ifdef MADV_HUGEPAGE
    if (shares_pages(bytes)) return cut(bytes);
    if (bytes >= huge_page) {
      void* data = nullptr;
      if (posix_memalign(&data, huge_page, bytes) != 0) return nullptr;
      madvise(data, bytes / huge_page * huge_page, MADV_HUGEPAGE);
      return data;
    }
#endif
    return std::malloc(bytes);
  }

  static void give_back(void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
    if (shares_pages(bytes)) return static_cast<void>(munmap(data, bytes));
#endif
    std::free(data);
  }

#ifdef MADV_HUGEPAGE
 private:
  static constexpr std::size_t huge_page = std::size_t{2} << 20U;
  static constexpr std::size_t region = 16 * huge_page;

  static bool shares_pages(std::size_t bytes) {
    return bytes >= huge_page / 16 && bytes < 2 * huge_page;
  }

  void* cut(std::size_t bytes) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    bytes = (bytes + page - 1) / page * page;
    if (bytes > left_) {
      void* const fresh =
          mmap(nullptr, region, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (fresh == MAP_FAILED) return nullptr;
      madvise(fresh, region, MADV_HUGEPAGE);
      if (left_ > 0) munmap(next_, left_);
      next_ = static_cast<std::byte*>(fresh);
      left_ = region;
    }
    left_ -= bytes;
    next_ += bytes;
    return next_ - bytes;
  }

  std::byte* next_ = nullptr;
  std::size_t left_ = 0;
#endif
};

}  // namespace tinytensor::detail
