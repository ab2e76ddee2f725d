// Defines what containers.hpp declares.
#pragma once

#include <atomic>

#include "tinytensor/nn/containers.hpp"
#include "tinytensor/nn/registry.hpp"

namespace tinytensor {
namespace detail {

TINYTENSOR_DEFINE_COLD void note_not_run(const nn::ModuleBase& sequential) {
  state_of(sequential).last_run = 0;
}

TINYTENSOR_DEFINE void note_run(const nn::ModuleBase& sequential) {
  std::atomic<std::uint64_t>& last_run = state_of(sequential).last_run;
  if (last_run < last_serial()) last_run.store(last_serial(), std::memory_order_relaxed);
}

FunctionLayerScope::FunctionLayerScope(const nn::ModuleBase& sequential)
    : before_(std::exchange(sequential_in_function(), &state_of(sequential))) {}

FunctionLayerScope::~FunctionLayerScope() { sequential_in_function() = before_; }

}  // namespace detail

namespace nn {

template <Floating T>
Sequential<T>::Sequential() : layers_(new Layers) {
  detail::note_not_run(*this);
}

template <Floating T>
Variable<T> Sequential<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) {
    detail::check(!layers_->on_indices, "Sequential: the first layer takes int64 indices");
    return run(in);
  });
}

template <Floating T>
Variable<T> Sequential<T>::operator()(const Tensor<std::int64_t>& indices) const {
  return this->with_hooks(indices, [this](const Indices& in) {
    detail::check(layers_->on_indices != nullptr,
                  "Sequential: the first layer does not take int64 indices");
    return run((*layers_->on_indices)(in, *this));
  });
}

template <Floating T>
void Sequential<T>::add(Step<Variable<T>> layer) {
  layers_->on_values.push_back(std::move(layer));
}

template <Floating T>
Variable<T> Sequential<T>::run(Variable<T> x) const {
  for (const auto& layer : layers_->on_values) x = (*layer)(x, *this);
  detail::note_run(*this);
  return x;
}

}  // namespace nn
}  // namespace tinytensor
