// Runs the programs of module operations that test_assignment.py writes. After each command it
// prints one line of JSON: the error, if there was one, and all that every model shows.
#include <array>
#include <cmath>
#include <fstream>
#include <iostream>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <tinytensor.hpp>
#include <tinytensor/io/json_string.hpp>
#include <utility>
#include <vector>

namespace tt = tinytensor;
namespace nn = tt::nn;

namespace {

using Variable = tt::Variable<double>;
using Linear = nn::Linear<double>;
using Sequential = nn::Sequential<double>;

int drawn = 0;

/// The next numbers of a sequence that the test computes too.
tt::Tensor<double> draw(const tt::Shape& shape) {
  std::vector<double> values(shape.numel());
  for (double& value : values) value = std::sin(++drawn);
  return {shape, values};
}

Linear new_linear() {
  Linear layer(2, 2);
  layer.weight.value() = draw({2, 2});
  layer.bias.value() = draw({2});
  return layer;
}

struct Block : nn::Module<double> {
  Variable gain = register_parameter("gain", draw({2}));
  Variable shift = register_buffer("shift", draw({2}));
  Linear fc = register_module("fc", new_linear());

  Variable operator()(const Variable& x) const { return tt::tanh(fc(x)) * gain + shift; }
};

struct Net : nn::Module<double> {
  Block block = register_module("block", Block());
  nn::ModuleList<Linear> list = register_module("list", nn::ModuleList<Linear>());
  Sequential body = register_module("body", Sequential());
  std::vector<Variable> scales;
  std::vector<Linear> heads;

  Net() {
    for (const std::string index : {"0", "1"}) {
      list.push_back(new_linear());
      scales.push_back(register_parameter("scale" + index, draw({2})));
      heads.push_back(register_module("head" + index, new_linear()));
    }
  }

  Variable operator()(const Variable& input) const {
    Variable x = body(block(input));
    for (int i = 0; i < 2; ++i) x = tt::tanh(heads[i](list[i](x) * scales[i]));
    return x;
  }
};

template <class Items, class Print>
void print_list(const Items& items, const Print& print) {
  const char* separator = "";
  std::cout << '[';
  for (const auto& item : items) {
    std::cout << std::exchange(separator, ",");
    print(item);
  }
  std::cout << ']';
}

void print_values(const std::vector<double>& values) {
  print_list(values, [](double value) { std::cout << value; });
}

/// The variables of one program. A place is a path such as "net0.block.fc.weight".
class Machine {
 public:
  void run(const std::string& verb, const std::string& place, const std::string& other) {
    if (verb == "optimize") return visit_module(place, [&](auto& module) { optimize(module); });
    if (verb == "step") return visit_module(place, [&](auto& module) { step(module); });
    if (verb == "save") {
      return visit_module(place,
                          [&](auto& module) { tt::save_safetensors(file, module.state_dict()); });
    }
    if (verb == "load") {
      return visit_module(
          place, [&](auto& module) { module.load_state_dict(tt::load_safetensors(file)); });
    }
    if (verb == "wrap") {
      auto& target = find<Sequential>(place);
      return visit_module(other, [&](auto& module) { target = Sequential(module, new_linear()); });
    }
    if (verb == "construct" || verb == "relocate") return construct(verb, place, other);
    if (verb == "fill")
      return void(find<Variable>(place).value() = draw(find<Variable>(place).shape()));
    if (verb == "remove") return void(find<Variable>(place) = {});
    visit(place, [&](auto& target) { change(verb, target, place, other); });
  }

  void print() {
    print_list(std::array{"net0", "net1", "net2", "wrap0", "wrap1", "block", "linear"},
               [&](const char* place) { visit_module(place, [](auto& module) { show(module); }); });
    std::cout << ',';
    print_values(handle_.to_vector());
  }

 private:
  static constexpr const char* file = "saved.safetensors";
  static tt::Tensor<double> input() { return {{2}, {0.3, -0.8}}; }

  template <class X>
  void change(const std::string& verb, X& target, const std::string& place,
              const std::string& other) {
    if (verb == "assign") {
      target = find<X>(other);
    } else if (verb == "move") {
      X copy = find<X>(other);
      target = std::move(copy);
    } else if (verb == "swap") {
      std::swap(target, find<X>(other));
    } else if (verb == "freeze" || verb == "thaw") {
      target.requires_grad_(verb == "thaw");
    } else {
      renew(target, place);
    }
  }

  static void renew(Variable& target, const std::string& place) {
    target = Variable(draw(place.ends_with("weight") ? tt::Shape{2, 2} : tt::Shape{2}),
                      !place.ends_with("shift"));
  }
  static void renew(Linear& target, const std::string& /*place*/) { target = new_linear(); }
  template <class X>
  static void renew(X& target, const std::string& /*place*/) {
    target = X();
  }

  /// Puts a net in new memory, as a copy of another or by moving itself.
  void construct(const std::string& verb, const std::string& place, const std::string& other) {
    std::unique_ptr<Net>& net = nets_.at(place.back() - '0');
    net = verb == "construct" ? std::make_unique<Net>(find<Net>(other))
                              : std::make_unique<Net>(std::move(*net));
  }

  void optimize(const nn::Module<double>& module) {
    optimizer_.emplace(module.parameters(), tt::optim::SGDOptions{.lr = 0.1, .momentum = 0.5});
  }

  void step(const auto& module) {
    if (!optimizer_) return;
    optimizer_->zero_grad();
    const Variable loss = tt::sum(tt::sin(module(input())));
    if (loss.requires_grad()) loss.backward();
    optimizer_->step();
  }

  static void show(const auto& module) {
    std::cout << '[';
    print_values(module(input()).to_vector());
    std::cout << ',';
    print_list(module.named_parameters(), [](const auto& named) {
      std::cout << "[\"" << named.first << "\"," << named.second.requires_grad() << ']';
    });
    std::cout << ',';
    const tt::StateDict state = module.state_dict();
    print_list(state.names(), [&](const std::string& name) {
      std::cout << "[\"" << name << "\",";
      print_values(state.get<double>(name).to_vector());
      std::cout << ']';
    });
    std::cout << ']';
  }

  template <class X>
  X& find(const std::string& place) {
    X* found = nullptr;
    visit(place, [&]<class Y>(Y& candidate) {
      if constexpr (std::same_as<X, Y>) found = &candidate;
    });
    if (found == nullptr) throw std::logic_error(place + " has another type");
    return *found;
  }

  void visit_module(const std::string& place, const auto& use) {
    visit(place, [&]<class X>(X& found) {
      if constexpr (!std::same_as<X, Variable>) use(found);
    });
  }

  void visit(const std::string& place, const auto& use) {
    std::istringstream path(place);
    const std::string first = next(path);
    if (first == "handle") return use(handle_);
    if (first == "linear") return visit(linear_, path, use);
    if (first == "block") return visit(block_, path, use);
    if (first.starts_with("wrap")) return use(wraps_.at(first.back() - '0'));
    Net& net = *nets_.at(first.back() - '0');
    const std::string member = next(path);
    if (member.empty()) return use(net);
    if (member == "body") return use(net.body);
    if (member == "block") return visit(net.block, path, use);
    if (member == "list") return visit(net.list[std::stoul(next(path))], path, use);
    if (member.starts_with("head")) return visit(net.heads.at(member.back() - '0'), path, use);
    use(net.scales.at(member.back() - '0'));
  }

  static void visit(Block& block, std::istream& path, const auto& use) {
    const std::string member = next(path);
    if (member.empty()) return use(block);
    if (member == "fc") return visit(block.fc, path, use);
    use(member == "gain" ? block.gain : block.shift);
  }

  static void visit(Linear& layer, std::istream& path, const auto& use) {
    const std::string member = next(path);
    if (member.empty()) return use(layer);
    use(member == "weight" ? layer.weight : layer.bias);
  }

  static std::string next(std::istream& path) {
    std::string word;
    std::getline(path, word, '.');
    return word;
  }

  std::array<std::unique_ptr<Net>, 3> nets_{std::make_unique<Net>(), std::make_unique<Net>(),
                                            std::make_unique<Net>()};
  std::array<Sequential, 2> wraps_;
  Block block_;
  Linear linear_ = new_linear();
  Variable handle_{draw({2}), true};
  std::optional<tt::optim::SGD<double>> optimizer_;
};

}  // namespace

int main() {
  std::ifstream commands("commands.txt");
  std::cout.precision(17);
  std::unique_ptr<Machine> machine;
  for (std::string verb, place, other; commands >> verb >> place >> other;) {
    std::string error;
    try {
      if (verb == "start") {
        drawn = 0;
        machine = std::make_unique<Machine>();
      } else if (machine) {
        machine->run(verb, place, other);
      }
    } catch (const tt::Error& refusal) {
      error = refusal.what();
    }
    std::cout << '[' << tt::detail::json_string(error) << ',';
    if (machine) machine->print();
    std::cout << "]\n";
  }
}
