#include "formats/tensorflow/topology.h"

#include <algorithm>
#include <charconv>

#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

// Splits at the first colon; the second part is empty if there is none.
std::pair<std::string_view, std::string_view> split_name(std::string_view name) {
  const size_t colon = name.find(':');
  return {name.substr(0, colon), colon == std::string_view::npos ? "" : name.substr(colon + 1)};
}

// Zero for no text, and -1 for anything but a small number.
int parse_port(std::string_view text) {
  uint32_t port = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), port);
  return text.empty() || (error == std::errc() && end == text.data() + text.size() && port < 1 << 30)
             ? static_cast<int>(port)
             : -1;
}

// How many inputs matter to ops whose other inputs are only printed.
std::optional<size_t> inputs_not_printed(const NodeDef& node) {
  if (node.op == "Assert" || node.op == "Print") return 1;
  return node.op == "PrintV2" ? std::optional<size_t>(0) : std::nullopt;
}

}  // namespace

Topology::Topology(const GraphDef& graph, const FunctionDef* function)
    : graph_(graph), function_(function), nodes_(function ? function->nodes : graph.nodes), wires_(nodes_.size()) {
  positions_.reserve(nodes_.size());
  for (int i = 0; i < size(); ++i) {
    if (!positions_.emplace(nodes_[i].name, i).second) fail("two nodes have the name '{}'", nodes_[i].name);
  }
  for (int i = 0; function != nullptr && i < std::ssize(function->arguments); ++i)
    arguments_[function->arguments[i]] = i;
}

int Topology::require_node(std::string_view name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) fail("the graph has no node '{}'", name);
  return found->second;
}

// In a function a tensor is "node:output:i", where i counts within that named output. Each supported op has either one
// output, which may be a list, or several that are single tensors.
int Topology::output_port(const NodeDef& producer, std::string_view output) const {
  const auto [name, index] = split_name(output);
  const int offset = parse_port(index);
  std::vector<std::string_view> names;
  if (const FunctionDef* callee = graph_.find_function(producer.op)) {
    for (const FunctionDef::Result& result : callee->results) names.push_back(result.name);
  } else if (const Mapping* mapping = find_mapping(producer.op)) {
    names = words_of(mapping->outputs);
  }
  if (names.empty()) return offset;
  const auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() || offset != 0 ? -1 : static_cast<int>(found - names.begin());
}

std::optional<Source> Topology::find(std::string_view name) const {
  const auto [head, tail] = split_name(name);
  if (const auto argument = arguments_.find(head); argument != arguments_.end() && parse_port(tail) == 0) {
    return Source::argument(argument->second);
  }
  const auto producer = positions_.find(head);
  if (producer == positions_.end()) return std::nullopt;
  const int index = producer->second;
  const int port = function_ ? output_port(nodes_[index], tail) : parse_port(tail);
  return port < 0 ? std::nullopt : std::optional(Source{index, port});
}

Source Topology::resolve(std::string_view name) const {
  const std::optional<Source> tensor = find(name);
  if (!tensor) fail("the graph has no tensor '{}'", name);
  return after_feeds(*tensor);
}

std::string Topology::name_of(Source tensor) const {
  return fmt::format("{}:{}", nodes_[tensor.node].name, tensor.port);
}

void Topology::feed(Source tensor, size_t argument) {
  feeds_[tensor] = Source::argument(argument);
  if (std::exchange(has_wires_, false)) wires_.assign(nodes_.size(), std::nullopt);
}

Source Topology::after_feeds(Source tensor) const {
  const auto fed = feeds_.find(tensor);
  return fed == feeds_.end() ? tensor : fed->second;
}

bool Topology::is_fed(int index) const {
  const auto first = feeds_.lower_bound({index, 0});
  return first != feeds_.end() && first->first.node == index;
}

// The string constant that a tensor is, or that a branch was handed.
std::optional<Source> Topology::find_text(Source tensor) const {
  if (!tensor.is_argument() && node(tensor.node).op == "Switch" && !node(tensor.node).inputs.empty()) {
    tensor = resolve(node(tensor.node).inputs[0]);
  }
  const bool is_text =
      !tensor.is_argument() && node(tensor.node).op == "Const" && node(tensor.node).attrs.strings("value");
  return is_text ? std::optional(tensor) : std::nullopt;
}

// A TensorArray is mutable, so an op may see a write through a control edge while it takes the flow from before that
// write. Here the flow is the array's contents, so the op has to take the write's.
void Topology::follow_array_writes(Wires& wires) const {
  for (const int index : wires.control) {
    const NodeDef& write = node(index);
    const bool is_write =
        write.op == "TensorArrayWriteV3" || write.op == "TensorArrayScatterV3" || write.op == "TensorArraySplitV3";
    if (is_write && write.inputs.size() > 3 && resolve(write.inputs[3]) == wires.data.back())
      wires.data.back() = {index, 0};
  }
}

Wires Topology::connect(const NodeDef& node) const {
  Wires wires;
  const std::optional<size_t> not_printed = inputs_not_printed(node);
  for (const std::string_view input : node.inputs) {
    if (input.starts_with('^')) {
      if (arguments_.contains(input.substr(1))) continue;
      if (const int index = require_node(input.substr(1)); !is_fed(index)) wires.control.push_back(index);
    } else if (!not_printed || wires.data.size() < *not_printed) {
      wires.data.push_back(resolve(input));
    } else if (const std::optional<Source> text = find_text(resolve(input))) {
      wires.data.push_back(*text);
    }
  }
  if (node.op.starts_with("TensorArray") && wires.data.size() > 1) follow_array_writes(wires);
  return wires;
}

const Wires& Topology::wires(int index) {
  std::optional<Wires>& wires = wires_[index];
  if (!wires) wires = within([&] { return place_of(node(index)); }, [&] { return connect(node(index)); });
  has_wires_ = true;
  return *wires;
}

std::vector<int> Topology::needed(std::span<const int> targets) {
  std::vector<int> roots(targets.begin(), targets.end());
  const auto inputs_of = [&](int index) {
    std::vector<int> inputs = wires(index).control;
    for (const Source input : wires(index).data) {
      if (input.is_argument()) continue;
      const bool is_back_edge = is_op(node(input.node), "NextIteration") && is_op(node(index), "Merge");
      (is_back_edge ? roots : inputs).push_back(input.node);
    }
    return inputs;
  };
  return dependency_order(size(), roots, inputs_of, [&](int index) {
    fail("the graph has a cycle that is not a loop\n  {}", place_of(node(index)));
  });
}

std::vector<int> producers_of(const std::vector<Source>& tensors) {
  std::vector<int> nodes;
  for (const Source tensor : tensors) {
    if (!tensor.is_argument()) nodes.push_back(tensor.node);
  }
  return nodes;
}

std::string place_of(const NodeDef& node) { return fmt::format("at {} '{}'", node.op, node.name); }

bool is_op(const NodeDef& node, std::string_view name) {
  return node.op == name || (node.op.starts_with("Ref") && node.op.substr(3) == name);
}

std::vector<int> dependency_order(int count, const std::vector<int>& roots,
                                  FunctionRef<std::vector<int>(int)> inputs_of, FunctionRef<void(int)> on_cycle) {
  enum class State : uint8_t { unseen, open, done };
  struct Visit {
    int item;
    std::vector<int> inputs;
    size_t next = 0;
  };
  std::vector<State> states(count, State::unseen);
  std::vector<Visit> path;
  const auto enter = [&](int item) {
    if (states[item] == State::open) on_cycle(item);
    if (states[item] != State::unseen) return;
    states[item] = State::open;
    path.push_back({item, inputs_of(item)});
  };

  std::vector<int> order;
  for (size_t root = 0; root < roots.size() || !path.empty();) {
    if (path.empty()) {
      enter(roots[root++]);
    } else if (Visit& visit = path.back(); visit.next < visit.inputs.size()) {
      enter(visit.inputs[visit.next++]);
    } else {
      states[visit.item] = State::done;
      order.push_back(visit.item);
      path.pop_back();
    }
  }
  return order;
}

}  // namespace assay::tf
