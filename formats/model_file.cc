#include "formats/model_file.h"

#include <algorithm>

#include "core/cut.h"
#include "core/text_ir.h"
#include "formats/common/op_census.h"
#include "formats/files.h"
#include "formats/onnx/onnx.h"
#include "formats/openvino/openvino.h"
#include "formats/paths.h"
#include "formats/tensorflow/tensorflow.h"

namespace assay {
namespace fs = std::filesystem;
namespace {

Model read_text_ir(const fs::path& path, const ReadOptions&) {
  const auto file = MappedFile::open(path);
  Model model =
      within([&] { return "in " + path.string(); }, [&] { return parse_model(file->contents(), Labels::names); });
  model.files = {path};
  return model;
}

void count_nodes(const Graph& graph, OpCensus& census) {
  for (const Node* node : graph.nodes()) {
    census.add(node->op().name, /*supported=*/true);
    for (const auto& region : node->regions) count_nodes(*region, census);
  }
}

std::vector<OpCount> count_text_ir_ops(const fs::path& path) {
  OpCensus census;
  count_nodes(*read_text_ir(path, {}).graph, census);
  return census.counts();
}

struct Format {
  Model (*read)(const fs::path&, const ReadOptions&);
  std::vector<OpCount> (*count_ops)(const fs::path&);
};
constexpr Format kOnnx{read_onnx, count_onnx_ops};
constexpr Format kTensorFlow{read_tensorflow, count_tensorflow_ops};
constexpr Format kOpenVino{read_openvino, count_openvino_ops};
constexpr Format kTextIr{read_text_ir, count_text_ir_ops};

/// Files that people mistake for models that assay reads, by bytes that they hold at a fixed place.
struct ForeignFile {
  size_t offset;
  std::string_view signature, description;
};
constexpr ForeignFile kForeignFiles[] = {
    {4, "TFL3", "a TensorFlow Lite model: check its source model against the outputs that it stored"},
    {4, "ORTM", "a model in ONNX Runtime's own format: give the .onnx file that it was made from"},
    {0, "\x89HDF", "an HDF5 file: export a Keras model as a SavedModel, and give a reference after its model"},
    {0, "PK\x03\x04", "a zip archive, as PyTorch, Keras and NumPy write: export the model to ONNX or as a SavedModel"},
    {0, "\x80\x02", "a Python pickle, as PyTorch writes: export the model to ONNX"},
    {0, "\x80\x04", "a Python pickle, which is never loaded: export the model to ONNX"},
    {0, "\x93NUMPY", "a NumPy array, not a model"},
    {0, "GGUF", "a GGUF model: export the model to ONNX"},
    {0, "\x1f\x8b", "compressed with gzip: unpack it first"},
};

void refuse_foreign(const fs::path& path, std::string_view lead) {
  if (lead.empty()) fail("{} is empty", path.string());
  for (const ForeignFile& foreign : kForeignFiles) {
    if (lead.substr(std::min(foreign.offset, lead.size())).starts_with(foreign.signature)) {
      fail("{} is {}", path.string(), foreign.description);
    }
  }
}

/// A binary ONNX model and a SavedModel both start with a version in field 1. Only the SavedModel's is 1.
const Format& format_by_content(const fs::path& path, std::string_view lead) {
  if (lead.starts_with("\x08\x01\x12")) return kTensorFlow;
  if (lead.starts_with('\x08')) return kOnnx;
  if (lead.starts_with('\n') || extension_of(path) == ".pb") return kTensorFlow;
  if (lead.find("<net") != std::string_view::npos) return kOpenVino;
  if (lead.find("node {") != std::string_view::npos) return kTensorFlow;
  fail(
      "{} is not a model that assay reads: ONNX (.onnx), TensorFlow (.pb, .pbtxt), OpenVINO IR (.xml) or text IR (.ir)",
      path.string());
}

const Format& format_of(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return kTensorFlow;
  const std::string lead = first_bytes(path, 256);
  refuse_foreign(path, lead);
  const std::string extension = extension_of(path);
  if (extension == ".onnx") return kOnnx;
  if (extension == ".xml") return kOpenVino;
  if (lead.starts_with("\xff\xfe") || lead.starts_with("\xfe\xff")) {
    fail("{} is text in UTF-16: save it as UTF-8", path.string());
  }
  if (extension == ".ir") return kTextIr;
  if (extension == ".pbtxt" || path.stem() == "saved_model") return kTensorFlow;
  return format_by_content(path, lead);
}

}  // namespace

Model read_model(const fs::path& path, const ReadOptions& options) {
  Model model = format_of(path).read(path, options);
  within([&] { return "in " + path.string(); },
         [&] {
           cut_model(model, {options.inputs, options.outputs, options.shapes, options.frozen});
         });
  return model;
}

std::vector<OpCount> count_ops(const fs::path& path) { return format_of(path).count_ops(path); }

std::map<std::string, std::vector<std::string>> supported_ops() {
  return {{"ONNX", supported_onnx_ops()},
          {"OpenVINO IR", supported_openvino_ops()},
          {"TensorFlow", supported_tensorflow_ops()}};
}

std::vector<std::string> write_model(const Model& model, const fs::path& path) {
  const std::string extension = extension_of(path);
  if (extension == ".onnx") return write_onnx(model, path);
  if (extension == ".xml") return write_openvino(model, path);
  if (extension != ".ir") fail("cannot write {}: its name must end in .onnx, .xml or .ir", path.filename().string());
  write_file(path, to_text(model));
  return {};
}

}  // namespace assay
