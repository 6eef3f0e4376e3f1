#include "validate/samples/matching.h"

#include <algorithm>
#include <unordered_map>

#include "core/cut.h"
#include "validate/reports/wording.h"

namespace assay {
namespace {

/// Finds the inputs, or the outputs, of a model by any of their names.
class PortIndex {
 public:
  PortIndex(const std::vector<Port>& ports, const Values& values) {
    for (size_t i = 0; i < ports.size(); ++i) add(ports[i].name, i);
    for (size_t i = 0; i < ports.size(); ++i) {
      for (const std::string& alias : ports[i].aliases) add(alias, i);
    }
    for (size_t i = 0; i < ports.size(); ++i) by_value_.emplace(values[i], i);
  }

  /// `value` is what the name stands for in the graph, or null.
  std::optional<int> find(const std::string& name, const Value* value) const {
    if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
    if (const auto found = loose_.find(without_port(name)); found != loose_.end() && !has_name(value, name)) {
      return found->second;
    }
    if (const auto found = by_value_.find(value); found != by_value_.end()) return found->second;
    return std::nullopt;
  }

 private:
  static bool has_name(const Value* value, const std::string& name) {
    return value != nullptr && std::find(value->names.begin(), value->names.end(), name) != value->names.end();
  }
  void add(const std::string& name, int position) {
    exact_.emplace(name, position);
    loose_.emplace(without_port(name), position);
  }

  std::unordered_map<std::string, int> exact_, loose_;
  std::unordered_map<const Value*, int> by_value_;
};

class Matcher {
 public:
  Matcher(std::span<const StoredTensor> stored, const Model& model, const Options& options, Dataset::Use use)
      : model_(model),
        options_(options),
        wants_results_(use == Dataset::Use::everything),
        is_cut_(!options.read.inputs.empty() || !options.read.outputs.empty() || !options.read.frozen.empty()) {
    look_up(stored);
    for (size_t i = 0; i < model.inputs.size(); ++i) {
      if (!model.inputs[i].fallback) required_.push_back(i);
    }
  }

  Matching match() {
    // A cut renumbers the ports.
    if (!is_cut_) match_positions();
    match_names();
    pair_lone_input();
    if (wants_results_) pair_lone_output();
    return collect();
  }

 private:
  struct Entry {
    const StoredTensor* stored;
    std::string name;  // After --map.
    Role role;
    bool is_value;                                 // Whether any value of the model has that name.
    std::optional<int> named_input, named_output;  // The ports that have it.
    std::optional<int> input, output;              // What it is matched to.

    bool is_matched() const { return input || output || (is_value && role != Role::input); }
  };

  void look_up(std::span<const StoredTensor> stored) {
    std::vector<std::string> names;
    for (const StoredTensor& tensor : stored) names.push_back(mapped_name(tensor.name, options_));
    const Values values = find_values(model_, names);
    const PortIndex inputs(model_.inputs, model_.graph->inputs()), outputs(model_.outputs, model_.graph->outputs());
    for (size_t i = 0; i < stored.size(); ++i) {
      entries_.push_back({&stored[i], names[i], stored[i].role, values[i] != nullptr, inputs.find(names[i], values[i]),
                          outputs.find(names[i], values[i])});
    }
  }

  std::vector<Entry*> entries_where(FunctionRef<bool(const Entry&)> holds) {
    std::vector<Entry*> found;
    for (Entry& entry : entries_) {
      if (holds(entry)) found.push_back(&entry);
    }
    return found;
  }

  /// Without stated roles, the inputs come first.
  void match_positions() {
    std::vector<Entry*> inputs, outputs;
    for (Entry* entry : entries_where([](const Entry& each) { return each.stored->position.has_value(); })) {
      if (entry->role == Role::unstated) {
        const bool is_result = inputs.size() >= required_.size() || (entry->named_output && !entry->named_input);
        entry->role = is_result ? Role::output : Role::input;
      }
      (entry->role == Role::input ? inputs : outputs).push_back(entry);
    }
    const bool includes_defaults = inputs.size() == model_.inputs.size();
    for (size_t i = 0; i < inputs.size() && (includes_defaults || i < required_.size()); ++i) {
      if (inputs[i]->name == inputs[i]->stored->name) inputs[i]->input = includes_defaults ? i : required_[i];
    }
    for (size_t i = 0; i < std::min(outputs.size(), model_.outputs.size()); ++i) {
      if (outputs[i]->name == outputs[i]->stored->name) outputs[i]->output = i;
    }
  }

  void match_names() {
    for (Entry& entry : entries_) {
      if (entry.input || entry.output) continue;
      const bool is_cut_input = !options_.read.inputs.empty() && entry.role == Role::intermediate;
      if (entry.role == Role::input || entry.role == Role::unstated || is_cut_input) entry.input = entry.named_input;
      if (!entry.input && entry.role != Role::input) entry.output = entry.named_output;
    }
  }

  /// The only tensor of that role, or if the file states none, the only one that matches nothing.
  Entry* lone(Role role) {
    std::vector<Entry*> found = entries_where([&](const Entry& entry) { return entry.role == role; });
    if (found.empty()) {
      found = entries_where([](const Entry& entry) { return entry.role == Role::unstated && !entry.is_matched(); });
    }
    return found.size() == 1 && !found[0]->input && !found[0]->output ? found[0] : nullptr;
  }

  void pair_lone_input() {
    if (required_.size() != 1 && model_.inputs.size() != 1) return;
    const int input = required_.empty() ? 0 : required_[0];
    Entry* entry = lone(Role::input);
    if (entry == nullptr || (required_.empty() && entry->role != Role::input)) return;
    if (!entries_where([&](const Entry& other) { return other.input == input; }).empty()) return;
    entry->input = input;
    note_pair(*entry, Role::input, model_.inputs[input]);
  }

  /// This goes before a match with an inner value, which would leave the model's real output unjudged.
  void pair_lone_output() {
    Entry* entry = lone(Role::output);
    if (model_.outputs.size() != 1 || entry == nullptr) return;
    const bool is_taken = !entries_where([](const Entry& other) { return other.output.has_value(); }).empty();
    if (is_taken && (is_cut_ || entry->role == Role::unstated)) return;
    entry->output = 0;
    note_pair(*entry, Role::output, model_.outputs[0]);
  }

  void note_pair(const Entry& entry, Role role, const Port& port) {
    notes_.push_back(
        fmt::format("the stored '{}' is paired with the model's only {}, '{}'", entry.stored->name, role, port.name));
  }

  bool may_be_passed_over(const Entry& entry) const {
    if (entry.role == Role::output) return !options_.read.outputs.empty();
    if (entry.role == Role::unstated) return !wants_results_ || !options_.read.outputs.empty();
    return is_cut_;
  }

  Target target_of(const Entry& entry) const {
    const std::string& value = entry.output ? model_.outputs[*entry.output].name : entry.name;
    return {entry.stored->position ? value : entry.stored->name, value, entry.output, entry.role == Role::intermediate};
  }

  Matching collect() {
    Matching matching{.notes = notes_};
    std::vector<bool> is_fed(model_.inputs.size()), is_compared(model_.outputs.size());
    std::vector<std::string> passed_over;
    for (const Entry& entry : entries_) {
      Matching::Place& place = matching.places.emplace_back();
      const bool is_result = entry.role == Role::output || entry.role == Role::intermediate;
      if (entry.input) {
        place.input = entry.input;
        is_fed[*entry.input] = true;
      } else if (wants_results_ && entry.is_matched()) {
        place.target = matching.targets.size();
        matching.targets.push_back(target_of(entry));
        if (entry.output) is_compared[*entry.output] = true;
      } else if (wants_results_ || !(is_result || entry.is_matched())) {
        if (!may_be_passed_over(entry)) fail_unmatched(entry);
        passed_over.push_back(entry.stored->name);
      }
    }
    for (const int input : required_) {
      if (!is_fed[input])
        fail_listing(fmt::format("no tensor is stored for the input '{}'", model_.inputs[input].name));
    }
    for (size_t i = 0; i < is_compared.size(); ++i) {
      if (wants_results_ && !is_compared[i]) matching.not_compared.push_back(model_.outputs[i].name);
    }
    if (!passed_over.empty()) matching.notes.push_back("stored, but no part of this run: " + quoted_list(passed_over));
    return matching;
  }

  [[noreturn]] void fail_unmatched(const Entry& entry) const {
    const std::string subject = fmt::format("the stored {} '{}'", entry.role, entry.stored->name);
    if (entry.role == Role::input && entry.is_value) {
      fail_listing(fmt::format("{} is not an input of the model; to feed it, add --input {}", subject, entry.name));
    }
    fail_listing(subject + " matches nothing in the model");
  }

  [[noreturn]] void fail_listing(const std::string& cause) const {
    std::string sides;
    for (const Role role : {Role::input, Role::output, Role::intermediate, Role::unstated}) {
      std::vector<std::string> names;
      for (const Entry& entry : entries_) {
        if (entry.role == role) names.push_back(entry.stored->name);
      }
      if (!names.empty()) sides += fmt::format("\n  stored {}s: {}", role, quoted_list(names));
    }
    fail("{}{}\n  model inputs: {}\n  model outputs: {}\n  to pair two names, use --map STORED=MODEL", cause, sides,
         quoted_list(port_names(model_.inputs)), quoted_list(port_names(model_.outputs)));
  }

  const Model& model_;
  const Options& options_;
  bool wants_results_, is_cut_;
  std::vector<int> required_;  // The inputs that have no default.
  std::vector<Entry> entries_;
  std::vector<std::string> notes_;
};

}  // namespace

Matching match_tensors(std::span<const StoredTensor> stored, const Model& model, const Options& options,
                       Dataset::Use use) {
  return Matcher(stored, model, options, use).match();
}

std::string without_port(const std::string& name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

std::vector<std::string> port_names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

std::string mapped_name(const std::string& name, const Options& options) {
  for (const std::string& key : {name, without_port(name), name + ":0"}) {
    if (const auto found = options.renamed.find(key); found != options.renamed.end()) return found->second;
  }
  return name;
}

}  // namespace assay
