#include "validate/samples/pairing.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/builder.h"
#include "validate/reports/wording.h"
#include "validate/samples/matching.h"

namespace assay {
namespace {

std::vector<std::string> names_of(const Port& port) {
  std::vector<std::string> names{port.name};
  names.insert(names.end(), port.aliases.begin(), port.aliases.end());
  return names;
}

std::string listed(const std::vector<Port>& ports) { return quoted_list(port_names(ports)); }

[[noreturn]] void fail_unpaired(std::string_view role, const std::string& name, const std::vector<Port>& source,
                                const std::vector<Port>& converted) {
  fail(
      "the {} '{}' has no counterpart: the source has {}, and the converted model has {}; pair them with --map "
      "source_name=converted_name",
      role, name, listed(source), listed(converted));
}

Values aligned_inputs(Builder& builder, const Model& source, const Model& converted, const NameMap& renamed) {
  const std::vector<std::optional<int>> pairs = pair_ports(source.inputs, converted.inputs, renamed);
  std::vector<Type> types;
  for (const Value* input : converted.graph->inputs()) types.push_back(input->type());
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (!pairs[i]) continue;
    const Type& theirs = source.graph->inputs()[i]->type();
    Type& ours = types[*pairs[i]];
    const std::optional<Shape> both = merge(theirs.shape, ours.shape);
    if (!both || theirs.is_list != ours.is_list) {
      fail("the input '{}' is {} in the source, but {} in the converted model", source.inputs[i].name, theirs, ours);
    }
    ours.shape = *both;
  }
  for (const Type& type : types) builder.graph().add_input(type);

  Values inputs;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const Value& input = *source.graph->inputs()[i];
    const Tensor& fallback = source.inputs[i].fallback;
    // A default that the conversion changed must not reach the source too, or the change would not show.
    const bool keeps_default = fallback && (!pairs[i] || (converted.inputs[*pairs[i]].fallback &&
                                                          !identical(fallback, converted.inputs[*pairs[i]].fallback)));
    if (keeps_default) {
      inputs.push_back(builder.constant(fallback));
    } else if (pairs[i]) {
      inputs.push_back(builder.cast(builder.graph().inputs()[*pairs[i]], input.dtype()));
    } else if (input.uses().empty()) {
      inputs.push_back(builder.i64(0));
    } else {
      fail_unpaired("input", source.inputs[i].name, source.inputs, converted.inputs);
    }
  }
  return inputs;
}

}  // namespace

std::vector<std::optional<int>> pair_ports(const std::vector<Port>& source, const std::vector<Port>& converted,
                                           const NameMap& renamed) {
  std::map<std::string, int> positions;
  for (size_t i = 0; i < converted.size(); ++i) positions.emplace(converted[i].name, i);
  for (const bool is_exact : {true, false}) {
    for (size_t i = 0; i < converted.size(); ++i) {
      for (const std::string& name : names_of(converted[i])) positions.emplace(is_exact ? name : without_port(name), i);
    }
  }
  std::vector<std::optional<int>> pairs(source.size());
  for (size_t i = 0; i < source.size(); ++i) {
    std::vector<std::string> names = names_of(source[i]);
    for (const std::string& name : names_of(source[i])) {
      const auto mapped = renamed.contains(name) ? renamed.find(name) : renamed.find(without_port(name));
      if (mapped != renamed.end()) names.insert(names.begin(), mapped->second);
      names.push_back(without_port(name));
    }
    const auto known = std::find_if(names.begin(), names.end(), [&](auto& name) { return positions.contains(name); });
    if (known != names.end()) pairs[i] = positions[*known];
  }
  const auto is_needed = [](const Port& port) { return !port.fallback; };
  const auto only_needed = [&](const std::vector<Port>& ports) {
    const bool is_lone = std::count_if(ports.begin(), ports.end(), is_needed) == 1;
    return is_lone ? std::find_if(ports.begin(), ports.end(), is_needed) - ports.begin() : -1;
  };
  const int theirs = only_needed(source), ours = only_needed(converted);
  if (theirs >= 0 && ours >= 0 && !pairs[theirs]) pairs[theirs] = ours;
  return pairs;
}

ReadOptions source_read_options(const Model& converted, const std::vector<Target>& targets, const Options& options) {
  ReadOptions read = options.read;
  NameMap source_names;
  for (const auto& [theirs, ours] : options.renamed) source_names[ours] = theirs;
  const auto in_source = [&](const std::string& name) {
    return source_names.contains(name) ? source_names[name] : name;
  };
  for (std::vector<std::string>* names : {&read.inputs, &read.outputs}) {
    std::transform(names->begin(), names->end(), names->begin(), in_source);
  }
  for (const Target& target : targets) {
    if (target.is_intermediate) continue;
    for (const std::string& name : names_of(converted.outputs[*target.output]))
      read.stored_outputs.push_back(in_source(name));
  }
  return read;
}

std::vector<Target> shared_outputs(const Model& source, const Model& converted, const NameMap& renamed) {
  const std::vector<std::optional<int>> pairs = pair_ports(source.outputs, converted.outputs, renamed);
  std::vector<Target> targets;
  Values counterparts(converted.outputs.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (!pairs[i]) fail_unpaired("output", source.outputs[i].name, source.outputs, converted.outputs);
    // Converters return the flow of a TensorArray as if it were a result, in a form of their own.
    const bool is_flow = source.format.starts_with("TensorFlow") && source.graph->outputs()[i]->type().is_list;
    Value *&counterpart = counterparts[*pairs[i]], *output = source.graph->outputs()[i];
    if (is_flow || counterpart == output) continue;
    if (counterpart) fail_unpaired("output", source.outputs[i].name, source.outputs, converted.outputs);
    counterpart = output;
    targets.push_back({source.outputs[i].name, converted.outputs[*pairs[i]].name, pairs[i]});
  }
  return targets;
}

std::unique_ptr<Graph> aligned_source(const Model& source, const Model& converted, const std::vector<Target>& targets,
                                      const NameMap& renamed) {
  auto graph = std::make_unique<Graph>();
  Builder builder(*graph);
  const Values results = graph->inline_graph(*source.graph, aligned_inputs(builder, source, converted, renamed));

  const std::vector<std::optional<int>> pairs = pair_ports(source.outputs, converted.outputs, renamed);
  Values counterparts(converted.outputs.size()), outputs;
  for (size_t i = pairs.size(); i-- > 0;) {
    if (pairs[i]) counterparts[*pairs[i]] = results[i];
  }
  for (const Target& target : targets) {
    if (target.is_intermediate) continue;
    if (!counterparts[*target.output]) fail_unpaired("output", target.name, source.outputs, converted.outputs);
    outputs.push_back(counterparts[*target.output]);
  }
  graph->set_outputs(std::move(outputs));
  graph->erase_dead_nodes();
  return graph;
}

}  // namespace assay
