// What generate_test needs to know of a custom op's node, whatever its element type.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/custom/declaration.hpp"

namespace tinytensor::detail {

/// One more run of an op, on other inputs. Its lists have an entry for each distinct input.
struct Probe {
  std::string kind;
  /// Null where the recorded input was used. Several probes may share a node.
  List<NodePtr> inputs;
  NodePtr value;
  NodePtr grad;
  List<NodePtr> shares;
  /// Why there is no `value`.
  std::string error;
};

/// Takes each probe as soon as it has run.
class ProbeSink {
 public:
  virtual void take(Probe&& probe) = 0;

 protected:
  ~ProbeSink() = default;
};

/// How many probes a call gets: one, the three scales and signs, or the special values too.
enum class ProbeSet : std::uint8_t { one, basic, all };

/// The probing sits behind a virtual function, so a program without custom ops compiles none of it.
class CustomNodeBase : public Node {
 public:
  explicit CustomNodeBase(const RawTensor& result) : Node(result, OpType::custom) {}

  [[nodiscard]] virtual const std::string& preamble() const = 0;
  [[nodiscard]] virtual Declaration declaration() const = 0;
  virtual void probe(ProbeSet set, ProbeSink& sink) const = 0;
};

}  // namespace tinytensor::detail
