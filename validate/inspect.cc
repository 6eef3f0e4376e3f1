#include "validate/inspect.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "formats/tensors/tensor_file.h"
#include "passes/pipeline.h"
#include "runtime/loops.h"
#include "validate/case.h"
#include "validate/reports/table.h"
#include "validate/reports/wording.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

int64_t total_size(const std::vector<fs::path>& files) {
  int64_t bytes = 0;
  for (const fs::path& file : files) bytes += fs::is_regular_file(file) ? fs::file_size(file) : 0;
  return bytes;
}

class Range {
 public:
  void add(const Tensor& tensor) {
    for (const double value : tensor.to_vector<double>()) {
      nans_ += std::isnan(value) ? 1 : 0;
      low_ = std::fmin(low_, value);
      high_ = std::fmax(high_, value);
    }
  }

  std::string to_text() const {
    const std::string range =
        low_ == high_ ? fmt::format("{:.6g}", low_) : fmt::format("{:.6g} to {:.6g}", low_, high_);
    if (nans_ == 0) return std::isnan(low_) ? "empty" : range;
    return (std::isnan(low_) ? "" : range + ", ") + counted(nans_, "NaN");
  }

 private:
  double low_ = NAN, high_ = NAN;
  int64_t nans_ = 0;
};

/// Reads in blocks where it can, since the tensor may be larger than memory.
std::string range_of(const StoredTensor& stored) {
  constexpr int64_t kBlockElements = 1 << 20;
  const Dims dims = stored.type.shape.static_dims();
  const int64_t count = element_count(dims);
  Range range;
  if (count <= kBlockElements || !stored.read_rows) {
    range.add(stored.read({}));
    return range.to_text();
  }
  const int64_t step = std::max<int64_t>(1, kBlockElements / (count / dims[0]));
  for (int64_t row = 0; row < dims[0]; row += step) range.add(stored.read_rows(row, std::min(row + step, dims[0])));
  return range.to_text();
}

Inspection inspect_tensors(const fs::path& path) {
  const TensorFile file = open_tensor_file(path);
  Inspection inspection{
      .file = file.label, .format = file.format, .bytes = total_size(file.files), .producer = file.producer};
  if (file.layout == Layout::per_sample) inspection.records = static_cast<int64_t>(file.ids.size());
  if (file.ids.empty()) return inspection;
  for (const StoredTensor& stored : file.record(0)) {
    const bool is_known = stored.type.is_static();
    inspection.tensors.push_back({to_string(stored.role), stored.name,
                                  is_known ? to_string(stored.type) : "not a tensor",
                                  is_known ? range_of(stored) : ""});
  }
  return inspection;
}

void count_weights(const Graph& graph, Inspection& inspection) {
  for (const Value* value : graph.values()) {
    if (!value->is_constant() || value->type().is_list) continue;
    inspection.weights += value->known()->size();
    inspection.weight_bytes += static_cast<int64_t>(value->known()->byte_size());
  }
  for (const Node* node : graph.nodes()) {
    for (const auto& region : node->regions) count_weights(*region, inspection);
  }
}

std::vector<std::string> loops_of(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  if (std::all_of(nodes.begin(), nodes.end(), [](const Node* node) { return node->regions.empty(); })) return {};
  run_passes(graph);
  std::vector<std::string> lines;
  for (const LoopDescription& loop : describe_loops(graph)) {
    lines.push_back(fmt::format("{:{}}'{}': {}", "", 2 * loop.depth, loop.name, loop.how));
  }
  return lines;
}

void describe_model(Model model, Inspection& inspection) {
  inspection.format = model.format;
  inspection.bytes = total_size(model.files);
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    inspection.tensors.push_back({"input", model.inputs[i].name, to_string(model.graph->inputs()[i]->type()),
                                  model.inputs[i].fallback ? "has a default" : ""});
  }
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    inspection.tensors.push_back({"output", model.outputs[i].name, to_string(model.graph->outputs()[i]->type())});
  }
  count_weights(*model.graph, inspection);
  inspection.loops = loops_of(*model.graph);
}

/// Joins words with commas into lines that start with `indent`.
std::string wrapped(const std::vector<std::string>& words, std::string_view indent, size_t width) {
  std::string text, line(indent);
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i] + (i + 1 < words.size() ? "," : "");
    if (line.size() > indent.size() && line.size() + 1 + word.size() > width)
      text += std::exchange(line, indent) + '\n';
    line += (line.size() > indent.size() ? " " : "") + word;
  }
  return text + line + '\n';
}

std::string ops_as_text(std::vector<OpCount> ops, bool supported) {
  std::erase_if(ops, [&](const OpCount& op) { return op.supported != supported; });
  if (ops.empty()) return "";
  std::stable_sort(ops.begin(), ops.end(), [](const OpCount& a, const OpCount& b) { return a.count > b.count; });
  std::vector<std::string> words;
  int64_t nodes = 0;
  for (const OpCount& op : ops) {
    words.push_back(fmt::format("{} {}", op.count, printable(op.op)));
    nodes += op.count;
  }
  return fmt::format("{}\n{}", counted(nodes, supported ? "node" : "unsupported node"), wrapped(words, "  ", 100));
}

}  // namespace

Inspection inspect(const fs::path& path, const ReadOptions& options) {
  if (is_tensor_file(path)) return inspect_tensors(path);
  const fs::path file = find_model(path);
  Inspection inspection{.file = file.string(), .bytes = total_size({file}), .ops = count_ops(file)};
  try {
    describe_model(read_model(file, options), inspection);
  } catch (const Error&) {
    if (std::all_of(inspection.ops.begin(), inspection.ops.end(), [](const OpCount& op) { return op.supported; }))
      throw;
  }
  return inspection;
}

std::string to_text(const Inspection& inspection) {
  std::vector<std::string> facts;
  if (!inspection.format.empty()) facts.push_back(inspection.format);
  facts.push_back(byte_size(inspection.bytes));
  if (inspection.weights > 0) facts.push_back(counted(inspection.weights, "weight"));
  if (!inspection.producer.empty()) facts.push_back("from " + inspection.producer);
  if (inspection.records > 0)
    facts.push_back(counted(inspection.records, "sample") + (inspection.records > 1 ? "; the first:" : ""));

  Table tensors("llll", 2);
  for (const TensorSummary& tensor : inspection.tensors)
    tensors.add({tensor.role, tensor.name, tensor.type, tensor.remark});
  std::string text = printable(fmt::format("{}  {}", inspection.file, fmt::join(facts, ", "))) + '\n' +
                     tensors.to_text() + ops_as_text(inspection.ops, /*supported=*/true) +
                     ops_as_text(inspection.ops, /*supported=*/false);
  if (!inspection.loops.empty()) text += counted(inspection.loops.size(), "loop") + '\n';
  for (const std::string& loop : inspection.loops) text += "  " + printable(loop) + '\n';
  return text;
}

std::string supported_ops_as_markdown() {
  std::string text =
      "# Supported ops\n\n`assay inspect --ops` prints this page from the readers' tables. `assay inspect MODEL` names "
      "the ops of a model that are not among them.\n";
  for (auto& [format, ops] : supported_ops()) {
    std::sort(ops.begin(), ops.end());
    text += fmt::format("\n## {}: {}\n\n{}", format, counted(ops.size(), "op"), wrapped(ops, "", 120));
  }
  return text;
}

}  // namespace assay
