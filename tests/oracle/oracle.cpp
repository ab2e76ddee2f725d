// The Python module through which PyTorch's own op samples reach the library. Tests alone use it.
// build: alone
#include <cstring>
#include <string>
#include <string_view>
#include <tinytensor/autograd/rebuild.hpp>
#include <vector>

#include "rows.hpp"

namespace oracle {
namespace {

using tt::detail::DType;
using tt::detail::RawTensor;

DType dtype_named(const std::string& name) {
  for (const tt::detail::DTypeInfo& row : tt::detail::dtype_table) {
    if (row.name == name) return row.dtype;
  }
  throw Inexpressible("there is no element type " + name);
}

/// The whole of `memory` goes to the device, so that the view keeps its gaps there.
Value make_leaf(const py::bytes& memory, const std::string& type, const py::tuple& shape,
                const py::tuple& strides, Index offset, bool requires_grad, bool on_gpu) {
  const DType dtype = dtype_named(type);
  require(shape.size() <= tt::max_rank, "the rank is at most 8");
  const std::string_view bytes = memory;
  const auto count = static_cast<Index>(bytes.size() / size_of(dtype));
  const RawTensor host = RawTensor::allocate(dtype, {count}, tt::Device::cpu());
  std::memcpy(host.mutable_data(), bytes.data(), bytes.size());
  const Arguments layout("shape strides", py::make_tuple(shape, strides), {});
  const RawTensor whole = to_device(host, on_gpu ? tt::Device::cuda() : tt::Device::cpu());
  Value leaf{tt::detail::make_leaf(whole.view(layout.dims(0), layout.dims(1), offset))};
  if (requires_grad) {
    visit_floating(dtype, [&]<class T>() { tt::detail::variable<T>(leaf.node).requires_grad_(); });
  }
  return leaf;
}

py::tuple contents(const Value& value) {
  const RawTensor host = on_host(value.node->value);
  py::list shape;
  for (const Index size : host.shape) shape.append(size);
  return py::make_tuple(py::bytearray(static_cast<const char*>(host.data()), host.byte_count()),
                        to_string(host.dtype), shape);
}

py::list to_python(const Results& results) {
  py::list values;
  for (const tt::detail::NodePtr& node : results.nodes) {
    // A GPU reports a bad index only once it is waited for.
    if (node) tt::cuda::synchronize(node->value.device());
    values.append(node ? py::cast(Value{node}) : py::none());
  }
  return values;
}

template <class T>
py::list call(const std::string& name, const py::tuple& positional, const py::dict& keywords) {
  for (const Row<T>& row : all_rows<T>()) {
    if (row.name == name) return to_python(row.run({row.signature, positional, keywords}));
  }
  throw py::key_error(name);
}

template <class T>
py::list gradients(const py::list& outputs, const py::list& inputs, const py::list& seeds,
                   bool create_graph) {
  using Several = std::vector<tt::Variable<T>>;
  const Arguments lists("outputs inputs seeds", py::make_tuple(outputs, inputs, seeds), {});
  return to_python(tt::grad(
      lists.get<Several>(0), lists.get<Several>(1),
      {.grad_outputs = lists.get<Several>(2), .create_graph = create_graph, .allow_unused = true}));
}

template <class T>
void define_for(py::module_& module) {
  py::module_ typed = module.def_submodule(to_string(tt::detail::dtype_of<T>).c_str());
  typed.def("call", &call<T>);
  if constexpr (tt::Floating<T>) typed.def("grad", &gradients<T>);
  typed.def("names", [] {
    py::list names;
    for (const Row<T>& row : all_rows<T>()) names.append(row.name);
    return names;
  });
}

}  // namespace
}  // namespace oracle

PYBIND11_MODULE(tinytensor_oracle, module) {
  using namespace oracle;
  py::register_local_exception<tt::Error>(module, "Error");
  py::register_local_exception<Inexpressible>(module, "Inexpressible");
  py::class_<Value>(module, "Value", py::module_local())
      .def(py::init(&oracle::make_leaf))
      .def("contents", &contents)
      .def("requires_grad", [](const Value& value) { return value.node->requires_grad(); })
      .def("last_input",
           [](const Value& value) { return Value{hold(*value.node->inputs.back().node)}; });
  module.def("names", [] {
    py::list names;
    for (const Row<float>& row : all_rows<float>()) names.append(row.name);
    names.attr("sort")();
    return names;
  });
  define_for<float>(module);
  define_for<double>(module);
#define DEFINE(T, ...) define_for<T>(module);
  TINYTENSOR_NARROW_TYPES(DEFINE)
  module.def("call_under_autocast",
             [](const std::string& name, const py::tuple& positional, const py::dict& keywords) {
               const tt::AutocastGuard guard;
               return call<float>(name, positional, keywords);
             });
  module.def("set_mixing", [](bool enabled) { mixing = enabled; });
  module.def("cast", [](const Value& value, const std::string& type) {
    return visit(value.node->value.dtype, [&]<class From>() {
      return visit(dtype_named(type), [&]<class To>() {
        return Value{tt::detail::node_of(tt::cast<To>(tt::detail::variable<From>(value.node)))};
      });
    });
  });
}
