#include "tests/fuzz/targets.h"

#include <algorithm>
#include <random>

#include "core/parallel.h"
#include "core/tensor_list.h"
#include "formats/common/wire.h"
#include "formats/files.h"
#include "formats/model_file.h"
#include "formats/staged_output.h"
#include "formats/tensorflow/checkpoint.h"
#include "formats/tensors/readers.h"
#include "passes/pipeline.h"
#include "runtime/interpreter.h"
#include "runtime/program.h"

namespace assay::fuzz {
namespace {
namespace fs = std::filesystem;

constexpr int64_t kMaxTrips = 16;
constexpr int64_t kMaxElements = 1 << 14;
constexpr int64_t kOpenLength = 2;
constexpr std::string_view kCopies[] = {"copy.ir", "copy.onnx", "copy.xml"};
constexpr std::string_view kIndexFile = "variables/variables.index";

const Target kTargets[] = {
    {"checkpoint", {kIndexFile, "variables/variables.data-00000-of-00001", "saved_model.pb"}},
    {"graphdef", {"model.pb"}},
    {"graphdef_text", {"model.pbtxt"}},
    {"npy", {"array.npy"}},
    {"onnx", {"model.onnx"}},
    {"openvino", {"model.bin", "model.xml"}},
    {"text_ir", {"model.ir"}},
};

// Gives the block that `handle` points at the right checksum, and returns it.
std::string_view seal_block(std::string& table, std::string_view handle) {
  const uint64_t offset = wire::take_varint(handle), size = wire::take_varint(handle);
  std::string_view rest = table;
  wire::take_bytes(rest, offset);
  const std::string_view block = wire::take_bytes(rest, size);
  wire::take_bytes(rest, 1 + sizeof(uint32_t));
  const uint32_t checksum = tf::masked_checksum({block.data(), size + 1});
  std::memcpy(&table[offset + size + 1], &checksum, sizeof checksum);
  return block;
}

// No mutation would get past the checksums of a checkpoint's index. This mends those of its root and first block.
void seal_index(std::string& table) {
  constexpr size_t kFooterSize = 48;
  try {
    std::string_view footer = std::string_view(table).substr(table.size() - std::min(table.size(), kFooterSize));
    for (int i = 0; i < 2; ++i) wire::take_varint(footer);
    std::string_view entry = seal_block(table, footer);
    wire::take_varint(entry);
    const uint64_t key_size = wire::take_varint(entry);
    wire::take_varint(entry);
    wire::take_bytes(entry, key_size);
    seal_block(table, entry);
  } catch (const Error&) {
    // The reader must refuse it just as well.
  }
}

// Returns the path of the last one.
fs::path write_files(const Target& target, std::string_view input) {
  static const StagedOutput scratch(fs::temp_directory_path() / "assay-fuzz");
  std::vector<std::string_view> parts = split_files(input);
  parts.resize(target.files.size());
  fs::path path;
  for (size_t i = 0; i < parts.size(); ++i) {
    std::string contents(parts[i]);
    if (target.files[i] == kIndexFile) seal_index(contents);
    path = scratch.path() / target.files[i];
    fs::create_directories(path.parent_path());
    write_file(path, contents);
  }
  return path;
}

void require_small(const Shape& shape) {
  double count = 1;
  for (const Dim dim : shape.dims()) count *= dim.is_known() ? std::max<double>(dim.value(), 1) : 1;
  if (count > kMaxElements) fail("{} is too large to be worth the time", shape);
}

// Mostly small numbers, which are valid as indices, axes and lengths.
Tensor make_input(const Type& type, std::mt19937& random) {
  constexpr int64_t kRare[] = {-1, -2, 3, 100, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  Dims dims;
  for (const Dim dim : type.shape.dims()) dims.push_back(dim.is_known() ? dim.value() : kOpenLength);
  require_small(dims);
  const bool is_wild = random() % 4 == 0;
  Dims values(element_count(dims));
  for (int64_t& value : values) value = is_wild ? kRare[random() % std::size(kRare)] : int64_t{random() % 4 != 0};
  const Tensor tensor = Tensor::of(dims, values, type.dtype);
  return type.is_list ? as_tensor(TensorList({tensor, tensor}), type.dtype) : tensor;
}

// Refuses large results before it computes them.
class SmallRun : public Interpreter {
 public:
  SmallRun() : Interpreter(nullptr, kMaxTrips) {}

 private:
  Tensors run_node(const Node& node, std::span<const Tensor> inputs) override {
    for (const Value* output : node.outputs()) require_small(output->shape());
    for (const Tensor& input : inputs) require_small(input.dims());
    return Interpreter::run_node(node, inputs);
  }
};

void run_model(const fs::path& path) {
  const Model model = read_model(path);
  std::mt19937 random(fs::file_size(path));
  Tensors inputs;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Tensor& fallback = model.inputs[i].fallback;
    inputs.push_back(fallback ? fallback : make_input(model.graph->inputs()[i]->type(), random));
  }
  for (const Value* value : model.graph->values()) require_small(value->shape());
  const Model optimized = model.clone();
  run_passes(*optimized.graph);
  SmallRun().run(*model.graph, inputs);
  Program(*optimized.graph, {.max_trips = kMaxTrips}).run_many(std::vector<Tensors>(2, inputs));
  lower_lists(*optimized.graph);
  write_model(optimized, path.parent_path() / kCopies[random() % std::size(kCopies)]);
}

}  // namespace

const Target& find_target(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
  }
  fail("there is no fuzz target '{}'", name);
}

std::vector<std::string_view> split_files(std::string_view input) {
  std::vector<std::string_view> files;
  for (size_t end = 0; (end = input.find(kFileSeparator)) != std::string_view::npos;) {
    files.push_back(input.substr(0, end));
    input.remove_prefix(end + kFileSeparator.size());
  }
  files.push_back(input);
  return files;
}

bool try_input(const Target& target, std::string_view input) {
  const SerialScope repeatable;
  try {
    if (target.name == "npy") {
      parse_npy(input).cast(DType::f64);
    } else {
      run_model(write_files(target, input));
    }
    return true;
  } catch (const Error&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace assay::fuzz
