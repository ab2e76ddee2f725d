// PerGroup: an option of a schedule that may differ between an optimizer's groups.
#pragma once

#include <cstddef>
#include <initializer_list>

#include "tinytensor/core/error.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::optim {

/// One number for all of an optimizer's groups, or a list with a number for each.
class PerGroup {
 public:
  /// The same for every group.
  PerGroup(double all) : numbers_{all} {}
  /// One for each group, in their order.
  PerGroup(std::initializer_list<double> each) : numbers_(each) {}

  /// The number for one of `groups` groups. If the list has another length, it throws and names
  /// `option`.
  [[nodiscard]] double at(std::size_t group, std::size_t groups, const char* option) const {
    detail::check(numbers_.size() == 1 || numbers_.size() == groups, option, " has ",
                  numbers_.size(), " numbers, but the optimizer has ", groups, " groups");
    return numbers_[numbers_.size() == 1 ? 0 : group];
  }

 private:
  detail::List<double> numbers_;
};

}  // namespace tinytensor::optim
