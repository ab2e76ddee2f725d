// Runs the programs of views, assignments and in-place updates that test_assignment.py writes, on
// Tensors or on Variables. After each command it prints one line of JSON: the error, if there was
// one, and every variable's shape and elements.
#include <array>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <tinytensor.hpp>
#include <utility>

#include "tinytensor/io/json_string.hpp"

namespace tt = tinytensor;

namespace {

using Tensor = tt::Tensor<double>;

template <class Word = std::int64_t>
Word read(std::istream& in) {
  Word word{};
  in >> word;
  return word;
}

tt::Shape read_shape(std::istream& in) {
  tt::Shape shape;
  for (auto rank = read(in); rank > 0; --rank) shape.push_back(read(in));
  return shape;
}

template <class X>
class Machine {
 public:
  Machine() { tt::sum(leaf_ * leaf_).backward(); }

  void run(std::istream& in) {
    const auto verb = read<std::string>(in);
    if (verb == "backward") return tt::sum(leaf_ * leaf_ / 8).backward();
    if (verb == "bind" || verb == "swap") {
      X& named = named_.at(read(in));
      if (verb == "swap") return std::swap(named, named_.at(read(in)));
      named = expression(in);
      return;
    }
    const auto number = read<double>(in);
    X target = expression(in);
    // With std::move, `target` is what the expression would be where it stands: a temporary.
    if (verb == "set") return void(std::move(target) = number);
    if (verb == "fill_") return tt::fill_(target, number);
    const X source = expression(in);
    if (verb == "assign") return void(std::move(target) = source);
    if (verb == "copy_") return tt::copy_(target, source);
    tt::lerp_(target, source, number);
  }

  void print() const {
    for (const X& named : named_) show(named);
    show(leaf_);
    show(leaf_.grad());
  }

 private:
  /// Where to start, then steps, then "end".
  X expression(std::istream& in) const {
    X x = start(in);
    for (auto op = read<std::string>(in); in && op != "end"; in >> op) {
      const tt::Shape at = read_shape(in);
      if (op == "slice") x = tt::slice(x, at[0], at[1], at[2], at[3]);
      if (op == "narrow") x = tt::narrow(x, at[0], at[1], at[2]);
      if (op == "select") x = tt::select(x, at[0], at[1]);
      if (op == "transpose") x = tt::transpose(x, at[0], at[1]);
      if (op == "unsqueeze") x = tt::unsqueeze(x, at[0]);
      if (op == "expand") x = tt::expand(x, at);
      if (op == "reshape") x = tt::reshape(x, at);
      if (op == "neg") x = -x;
    }
    return x;
  }

  X start(std::istream& in) const {
    const auto word = read<std::string>(in);
    if (word == "value") return leaf_.value();
    if (word == "grad") return leaf_.grad();
    if (word == "named") return named_.at(read(in));
    const auto first = read<double>(in);
    return counting(first, read_shape(in));
  }

  static Tensor counting(double first, const tt::Shape& shape) {
    return tt::reshape(tt::arange<double>(shape.numel()) + first, shape);
  }

  static void show(const auto& x) {
    std::cout << ",[" << x.shape();
    for (const double value : x.to_vector()) std::cout << ',' << value;
    std::cout << ']';
  }

  std::array<X, 3> named_{counting(0, {3, 4}), counting(20, {2, 3, 2}), counting(40, {4})};
  tt::Variable<double> leaf_{counting(60, {4, 3}), true};
};

template <class X>
void run_all() {
  std::ifstream commands("commands.txt");
  Machine<X> machine;
  for (std::string line; std::getline(commands, line);) {
    std::string error;
    try {
      std::istringstream in(line);
      if (line == "start") {
        machine = Machine<X>();
      } else {
        machine.run(in);
      }
    } catch (const tt::Error& refusal) {
      error = refusal.what();
    }
    std::cout << '[' << tt::detail::json_string(error);
    machine.print();
    std::cout << "]\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::cout.precision(17);
  if (argc > 1 && std::string(argv[1]) == "Variable") {
    run_all<tt::Variable<double>>();
  } else {
    run_all<Tensor>();
  }
}
