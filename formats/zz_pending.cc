// Link stand-ins for readers and writers that are still being written. Last in the archive, so real ones win.
#include "formats/onnx/onnx.h"

namespace assay {
using Path = std::filesystem::path;
using Names = std::vector<std::string>;
#define PENDING(signature) \
  __attribute__((weak)) signature { fail("not written yet: {}", #signature); }
PENDING(Model read_onnx(const Path&, const ReadOptions&))
PENDING(Model read_tensorflow(const Path&, const ReadOptions&))
PENDING(std::vector<OpCount> count_onnx_ops(const Path&))
PENDING(std::vector<OpCount> count_tensorflow_ops(const Path&))
PENDING(Names supported_onnx_ops())
PENDING(Names supported_tensorflow_ops())
PENDING(Names write_onnx(const Model&, const Path&))
PENDING(OnnxValue read_onnx_value(const Path&, const Type&))
PENDING(void write_onnx_value(const OnnxValue&, const Path&))
}  // namespace assay
