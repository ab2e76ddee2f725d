// Writes a sweep's script and record (docs/record-format.md).
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/codegen/write_test.hpp"
#include "tinytensor/custom/sweep/sweeper.hpp"
#include "tinytensor/custom/test_part.hpp"

namespace tinytensor::detail::sweeping {

/// Stores the case's tensors, under keys that start with `prefix`.
template <class = void>
std::string case_json(const Case& each, const Slots& slots, const std::string& prefix,
                      record::RecordFile& file) {
  using record::JsonList;
  JsonList numbers;
  for (const Number& number : each.numbers) numbers.add(number.name, text(number.given));
  JsonList inputs;
  for (std::size_t i = 0; i < slots.inputs; ++i) {
    inputs.add(json_string(file.store(text(prefix, ".input", i), each.inputs[i])));
  }
  JsonList runs;
  List<std::string> first_keys(slots.count());
  for (std::size_t run = 0; run < each.runs.size(); ++run) {
    const auto keys = [&](std::size_t from, std::size_t count) {
      JsonList list;
      for (std::size_t slot = from; slot < from + count; ++slot) {
        const RawTensor& tensor = each.runs[run].tensors[slot];
        std::string key = tensor.defined() ? first_keys[slot] : "";
        if (tensor.defined() && (key.empty() || tensor.storage != first_in(each, slot).storage)) {
          key = file.store(text(prefix, ".run", run, '.', slot), tensor);
        }
        if (first_keys[slot].empty()) first_keys[slot] = key;
        list.add(key.empty() ? "null" : json_string(key));
      }
      return list.array();
    };
    JsonList shares;
    for (std::size_t r = 0; r < slots.results; ++r)
      shares.add(keys(slots.share(r, 0), slots.inputs));
    JsonList json;
    json.add("setting", each.runs[run].setting);
    json.add("values", keys(0, slots.results));
    json.add("after", keys(slots.after(0), slots.inputs));
    json.add("grads", keys(slots.grad(0), slots.results));
    json.add("shares", shares.array());
    runs.add(json.object());
  }
  JsonList json;
  json.add("numbers", numbers.object());
  json.add_string("probe", each.probe);
  json.add("inputs", inputs.array());
  json.add("runs", runs.array());
  if (each.ending != Ending::returned) {
    const char* const kinds[] = {"", "", "exception", "stray access", "crash", "hang"};
    JsonList fault;
    fault.add_string("kind", kinds[static_cast<std::size_t>(each.ending)]);
    fault.add_string("phase", each.in_backward ? "backward" : "forward");
    fault.add_string("text", each.fault);
    json.add("fault", fault.object());
  }
  return json.object();
}

template <class = void>
void write_sweep(const Subject& subject, const Swept& swept, std::string_view stem) {
  using record::JsonList;
  // The graph shows the op on the first case that gave a result.
  const Case* shown = swept.cases.begin();
  while (shown + 1 != swept.cases.end() && !first_in(*shown, 0).defined()) ++shown;
  const List<NodePtr> roots = stand_in_for(subject, *shown, swept.differentiable);
  record::Recording recording(roots);
  codegen::name_nodes(recording);
  codegen::TestFiles files(stem);
  record::RecordFile file(recording, files.record);
  record::add_values(recording, file, false);
  codegen::CustomOpPart({}, false).store(recording, file);

  JsonList cases;
  JsonList steps;
  record::Tally named;
  std::size_t place = 0;
  for (const Case& each : swept.cases) {
    cases.add(case_json(each, slots_of(subject, each), text("case ", place++), file));
    for (const Number& number : each.numbers) {
      if (named[number.name]++ == 0)
        steps.add(number.name, text(number.is_choice ? 0 : number.step));
    }
  }
  JsonList gaps;
  for (const std::string& gap : swept.gaps) gaps.add(json_string(gap));
  JsonList sweep;
  sweep.add("steps", steps.object());
  sweep.add("gaps", gaps.array());
  sweep.add("cases", cases.array());
  file.graph_fields().add("sweep", sweep.object());

  codegen::StepWriter step(recording, /*asserts=*/false);
  step.section(text("3. The checker runs those lines on each of the sweep's ", place, " cases."));
  files.script.write(codegen::script_text(file.finish(step.body()), step.body()));
  files.picture.write(codegen::picture_text(recording));
  files.commit(stem);
}

}  // namespace tinytensor::detail::sweeping
