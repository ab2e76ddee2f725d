// Defines what monitor.hpp declares.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "tinytensor/codegen/generate_test.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/debug/measures.hpp"
#include "tinytensor/debug/monitor.hpp"
#include "tinytensor/debug/plot.hpp"
#include "tinytensor/debug/tables.hpp"
#include "tinytensor/io/atomic_file.hpp"
#include "tinytensor/optim/preview.hpp"

namespace tinytensor::detail {

inline void write_whole_file(const std::filesystem::path& path, const std::string& content) {
  AtomicFile file(path.native());
  file.write(content);
  file.commit();
}

inline bool moves_weights(const debug::StepRecord& step) {
  bool moves = false;
  for (const debug::ParameterRecord& record : step.parameters) moves |= record.update_norm != 0;
  return moves;
}

}  // namespace tinytensor::detail

namespace tinytensor::debug {

template <Floating T>
Monitor<T>::Monitor(optim::Optimizer<T>& optimizer, MonitorOptions options)
    : optimizer_("Monitor", optimizer), options_(std::move(options)) {
  detail::check(options_.patience > 0, "Monitor: patience must be positive");
  if (!options_.test_path.empty()) detail::require_torch_spelling(optimizer, "Monitor");
}

template <Floating T>
void Monitor<T>::step(const Variable<T>& loss, const std::vector<Variable<T>>& outputs) {
  detail::check(loss.numel() == 1, "Monitor: the loss has shape ", loss.shape(),
                ", and must be a single number");
  for (const Variable<T>& output : outputs) {
    detail::check(output.defined(), "Monitor: an output is undefined");
  }
  detail::List<detail::StepPreview> previews(detail::parameter_nodes(*optimizer_).size());
  for (std::size_t i = 0; i < previews.size(); ++i) {
    previews[i] = detail::preview_step(*optimizer_, i, /*probe=*/false);
  }
  const std::size_t known = findings_.size();
  record(loss, previews);
  watch_finite(loss, previews);
  watch_loss();
  for (std::size_t i = 0; i < previews.size(); ++i) watch_parameter(i, *previews[i].parameter);
  watch_zeroing(previews);
  watch_update();
  watch_outputs(outputs.empty() ? std::vector{loss} : outputs, outputs.empty());
  if (known == 0 && !findings_.empty() && !options_.test_path.empty()) {
    generate_test(loss, *optimizer_, {.path = options_.test_path});
  }
  optimizer_->step();
}

template <Floating T>
std::vector<Variable<T>> Monitor<T>::parameters() const {
  return static_cast<const optim::Optimizer<T>&>(*optimizer_).parameters();
}

template <Floating T>
void Monitor<T>::write_csv(const std::filesystem::path& path) const {
  detail::write_whole_file(path, detail::history_csv(*this));
}

template <Floating T>
void Monitor<T>::write_svg(const std::filesystem::path& path) const {
  detail::write_whole_file(path, detail::HistoryPlot<T>(*this).svg());
}

template <Floating T>
bool Monitor<T>::found(Kind kind, const std::string* name) const {
  return std::any_of(findings_.begin(), findings_.end(), [&](const Finding& finding) {
    return finding.kind == kind && (name == nullptr || finding.name == *name);
  });
}

template <Floating T>
void Monitor<T>::report(Kind kind, std::int64_t step, const std::string& name,
                        std::string message) {
  if (found(kind, &name)) return;
  findings_.push_back({kind, step, name, std::move(message)});
  if (options_.print)
    std::fputs(("monitor: " + detail::finding_line(findings_.back())).c_str(), stderr);
}

template <Floating T>
void Monitor<T>::record(const Variable<T>& loss,
                        const detail::List<detail::StepPreview>& previews) {
  StepRecord step{static_cast<std::int64_t>(history_.size()) + 1, loss.item(), {}};
  for (const detail::StepPreview& preview : previews) {
    const detail::Node& node = *preview.parameter;
    const std::size_t i = step.parameters.size();
    const bool skipped = !preview.grad.defined();
    const std::string name = node.title();
    step.parameters.push_back({name.empty() ? detail::text("parameter ", i) : name,
                               detail::distance<T>(node.value),
                               skipped ? 0 : detail::distance<T>(preview.grad),
                               skipped ? 0 : detail::distance<T>(preview.new_value, node.value)});
    if (i == watched_.size()) watched_.emplace_back().shape = node.value.shape;
  }
  history_.push_back(std::move(step));
}

template <Floating T>
void Monitor<T>::watch_finite(const Variable<T>& loss,
                              const detail::List<detail::StepPreview>& previews) {
  if (found(Kind::non_finite)) return;
  const auto first_in = [&](const std::string& name, const std::string& place) {
    if (found(Kind::non_finite)) return;
    report(Kind::non_finite, now(), name, "the first non-finite value is in " + place);
  };
  if (!std::isfinite(loss.item())) {
    const detail::Node& source = detail::source_of_non_finite(loss);
    const std::string op(source.op_name());
    const std::string name = source.title().empty() ? op : source.title();
    first_in(name, source.is_leaf()
                       ? source.label()
                       : detail::text(source.title().empty() ? "" : source.label() + ", ",
                                      "the result of ", op));
  }
  const std::vector<ParameterRecord>& records = history_.back().parameters;
  for (const auto& [norm, what] : {std::pair{&ParameterRecord::weight_norm, "the value"},
                                   std::pair{&ParameterRecord::grad_norm, "the gradient"},
                                   std::pair{&ParameterRecord::update_norm, "the update"}}) {
    for (std::size_t i = 0; i < previews.size(); ++i) {
      if (std::isfinite(records[i].*norm)) continue;
      first_in(name_of(i), detail::text(what, " of \"", name_of(i), '"'));
    }
  }
}

template <Floating T>
void Monitor<T>::watch_loss() {
  if (!options_.watch_divergence || !loss_was_finite_) return;
  const double loss = history_.back().loss;
  loss_was_finite_ = std::isfinite(loss);
  const auto turn = divergence_.add(loss);
  if (!turn) return;
  report(Kind::diverged, history_[*turn].step, "",
         detail::text("the loss had fallen from ", detail::rounded(history_.front().loss), " to ",
                      detail::rounded(history_[*turn].loss), ", then turned, and was ",
                      detail::rounded(loss), " by step ", now(),
                      "; try a lower learning rate, or clip the gradients"));
}

template <Floating T>
void Monitor<T>::watch_parameter(std::size_t i, const detail::Node& node) {
  Watched& watched = watched_[i];
  if (node.value.shape != watched.shape) report_shape(name_of(i), watched.shape, node.value.shape);
  if (!node.requires_grad()) return;
  const bool has_gradient = node.grad().defined();
  watched.ever_had_gradient = watched.ever_had_gradient || has_gradient;
  const bool idle = history_.back().parameters[i].grad_norm == 0;
  watched.steps_without_gradient = idle ? watched.steps_without_gradient + 1 : 0;
  if (watched.ever_had_gradient && watched.steps_without_gradient < options_.patience) return;
  report(Kind::no_gradient, now() + 1 - watched.steps_without_gradient, name_of(i),
         detail::text('"', name_of(i), "\" gets ",
                      has_gradient ? "a gradient of all zeros; are its units dead or saturated?"
                                   : "no gradient; does the loss use it, with no detach() on the "
                                     "way, and is backward() called?"));
}

// Summing several batches between two steps is fine; carrying a sum past a step is not.
template <Floating T>
void Monitor<T>::watch_zeroing(const detail::List<detail::StepPreview>& previews) {
  for (std::size_t i = 0; i < previews.size(); ++i) {
    Watched& watched = watched_[i];
    const auto& leaf = previews[i].parameter->leaf;
    const std::uint64_t times_cleared = leaf ? leaf->times_cleared : 0;
    const bool kept = watched.used.defined() && times_cleared == watched.times_cleared &&
                      watched.used.version() == watched.used_version;
    if (kept && !found(Kind::never_zeroed)) {
      report(Kind::never_zeroed, now(), name_of(i),
             detail::text("the gradient of \"", name_of(i), "\" still holds the last step's; ",
                          "call zero_grad() before backward()"));
    }
    watched.used = previews[i].grad;
    watched.used_version = previews[i].grad.version();
    watched.times_cleared = times_cleared;
  }
}

template <Floating T>
void Monitor<T>::watch_update() {
  idle_steps_ = detail::moves_weights(history_.back()) ? 0 : idle_steps_ + 1;
  bool has_rate = false;
  for (std::size_t group = 0; group < optimizer_->group_count(); ++group) {
    has_rate = has_rate || optimizer_->lr(group) > 0;
  }
  // A warm-up may start from a rate of zero.
  if (idle_steps_ < (has_rate ? 1 : options_.patience)) return;
  report(Kind::no_change, now() + 1 - idle_steps_, "",
         has_rate ? "the step changes no parameter: there is no gradient, or the update is too "
                    "small for the weights' precision"
                  : "the step changes no parameter: the learning rate is 0");
}

template <Floating T>
void Monitor<T>::watch_outputs(const std::vector<Variable<T>>& outputs, bool only_loss) {
  const auto name = [&](std::size_t i) {
    if (!outputs[i].name().empty()) return outputs[i].name();
    return only_loss ? std::string("loss") : detail::text("output ", i);
  };
  const bool weights_moved =
      history_.size() > 1 && detail::moves_weights(history_[history_.size() - 2]);
  outputs_.resize(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    auto& [before, repeats] = outputs_[i];
    const Tensor<T> output = outputs[i].value();
    if (before.defined() && !detail::same_but_for_batch(before.shape(), output.shape())) {
      report_shape(name(i), before.shape(), output.shape());
    }
    const bool same = before.defined() && before.to_vector() == output.to_vector();
    repeats = same && weights_moved ? repeats + 1 : 0;
    before = output.clone();
    if (repeats < options_.patience) continue;
    report(Kind::stuck_outputs, now() - repeats, name(i),
           detail::text('"', name(i), "\" stays the same although the weights move; is it ",
                        "saturated, or computed from a copy of the weights?"));
  }
}

template <Floating T>
void Monitor<T>::report_shape(const std::string& name, const Shape& before, const Shape& after) {
  report(Kind::changed_shape, now(), name,
         detail::text("the shape of \"", name, "\" changed from ", before, " to ", after));
}

template <Floating T>
std::string Monitor<T>::summary() const {
  std::string out = history_.empty() ? "" : detail::step_table(*this);
  for (const Finding& finding : findings_) out += detail::finding_line(finding);
  return findings_.empty() ? out + "no findings\n" : out;
}

}  // namespace tinytensor::debug
