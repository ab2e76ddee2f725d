// Loads a StateDict all or nothing: finds every problem first, and only then writes.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/core/list.hpp"
#include "tinytensor/state/state_dict.hpp"

namespace tinytensor {

/// How a state is loaded.
struct LoadOptions {
  /// Whether a missing or unexpected tensor is an error. A wrong shape or type always is.
  bool strict = true;
};

/// What a load that is not strict passed over.
struct LoadResult {
  /// Names that the state lacked.
  std::vector<std::string> missing_keys;
  /// Names in the state that were not needed.
  std::vector<std::string> unexpected_keys;
};

namespace detail {

/// Copies between tensors of one shape, type and device that do not overlap.
void overwrite(const RawTensor& target, const RawTensor& source);

/// One load. Each part of a program (a model, an optimizer, a schedule) asks for its tensors, and
/// says what is to be done with them. Nothing is done before `finish`.
class Loading {
 public:
  struct PlannedCopy {
    std::string name;
    RawTensor target;
    RawTensor source;
  };

  /// Gives the elements of a source whose own tensors have only their shapes and types.
  class OnDemand {
   public:
    virtual RawTensor fetch(const std::string& name) = 0;

   protected:
    ~OnDemand() = default;
  };

  TINYTENSOR_DEFINE_COLD explicit Loading(const StateDict& source);

  /// It serves only `copy_into`, which is all that a module asks for.
  void fetch_from(OnDemand& elements) { on_demand_ = &elements; }

  /// The names that follow are read with `prefix` before them.
  void enter(std::string prefix) { prefix_ = std::move(prefix); }

  [[nodiscard]] bool has(const std::string& name) const;
  [[nodiscard]] bool has_other_type(const std::string& name, DType dtype) const;

  /// The tensor as `dtype`; undefined, and noted as a problem, if it is missing or does not fit.
  RawTensor take(const std::string& name, DType dtype, const Shape& shape);

  /// A rank-0 tensor's value, or `otherwise` if `take` gives none.
  template <class Number>
  Number take_number(const std::string& name, Number otherwise) {
    const RawTensor found = take(name, dtype_of<Number>, {});
    return found.defined() ? *static_cast<const Number*>(on_host(found).data()) : otherwise;
  }

  /// A number of steps; zero if it is missing or refused.
  Index take_count(const std::string& name);

  /// The metadata of that name, or nothing.
  [[nodiscard]] std::string_view note(const std::string& name) const;

  /// Refuses metadata that differs. A state that has none, as if Python wrote it, passes.
  void expect_note(const std::string& name, std::string_view expected);

  /// Plans to copy the tensor of that name into `target`, which keeps its layout and device. A tied
  /// weight is the target of several names: any one of them will do, but they must not differ.
  void copy_into(const RawTensor& target, const std::string& name);

  [[nodiscard]] const List<PlannedCopy>& planned_copies() const { return copies_; }

  /// What `target` will hold if the load succeeds.
  [[nodiscard]] const RawTensor& value_after(const RawTensor& target) const;

  /// Notes a problem, for which `finish` will throw.
  void reject(const std::string& name, std::string_view reason);

  /// `inspect()` runs once every part has made its plan, and may still reject.
  template <class Inspect>
  void on_planned(Inspect inspect) {
    inspections_.push_back(Shared<Deferred>(new DeferredCall<Inspect>(std::move(inspect))));
    inspections_.back()->prefix = prefix_;
  }

  /// `change()` runs if nothing was rejected, and must not throw.
  template <class Change>
  void on_success(Change change) {
    changes_.push_back(Shared<Deferred>(new DeferredCall<Change>(std::move(change))));
  }

  /// Throws an error that lists every problem, or else makes every change.
  LoadResult finish(std::string_view action, LoadOptions options = {});

 private:
  struct Deferred : Counted {
    virtual void run() = 0;
    std::string prefix;
  };

  template <class Function>
  struct DeferredCall final : Deferred {
    explicit DeferredCall(Function call) : function(std::move(call)) {}
    void run() override { function(); }
    Function function;
  };

  [[nodiscard]] LoadResult passed_over() const;
  /// As `take`, without converting the elements.
  RawTensor take_as_stored(const std::string& name, DType dtype, const Shape& shape);
  void make_copies();
  /// The source's tensor `found`, with its elements.
  [[nodiscard]] RawTensor fetched(const std::string& name, const RawTensor& found) const;

  const StateDict& source_;
  std::string prefix_;
  /// How often each of the source's names was asked for.
  std::map<std::string, std::size_t> taken_;
  List<std::string> missing_;
  List<PlannedCopy> copies_;
  /// The position in `copies_`, by the memory that the copy fills.
  std::map<std::string, std::size_t> copies_by_place_;
  /// For each name that the source lacks, the memory that it would have filled.
  std::map<std::string, std::string> missing_places_;
  List<Shared<Deferred>> inspections_;
  List<Shared<Deferred>> changes_;
  std::string problems_;
  OnDemand* on_demand_ = nullptr;
};

/// The way to the private `plan_load(Loading&)` and `checkpoint_kind` of modules, optimizers and
/// schedules.
struct LoadAccess {
  template <class Part>
  static void plan(Part& part, Loading& loading) {
    part.plan_load(loading);
  }

  /// "model", "optimizer" or "schedule"; for anything else, "".
  template <class Part>
  static constexpr std::string_view kind() {
    if constexpr (requires { Part::checkpoint_kind; }) {
      return Part::checkpoint_kind;
    } else {
      return "";
    }
  }
};

template <class Part>
LoadResult load_state(Part& part, const StateDict& state, LoadOptions options = {}) {
  Loading loading(state);
  LoadAccess::plan(part, loading);
  return loading.finish("load_state_dict", options);
}

}  // namespace detail
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/state/loading.ipp"
#endif
