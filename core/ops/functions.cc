// Elementwise functions of floats: activations and the elementary functions.
#include <cmath>

#include "core/ops/elementwise.h"

namespace assay {
namespace {

RowKernel vector_row(const Signature& signature) {
  RowKernel row = float_row(signature.attrs.flag("tanh") ? "GeluTanh" : signature.op.name, signature.dtype(0));
  row.alpha = signature.attrs.real("alpha", 0);
  row.beta = signature.attrs.real("beta", 0);
  return row;
}

void infer_activation(Inference& node) {
  for (const std::string_view name : {"alpha", "beta"}) {
    if (!node.op.find_attribute(name).empty()) node.attrs.real(name);
  }
  infer_float_map(node);
}

constexpr OpDef vector_op(std::string_view name, std::string_view attributes = {}) {
  return elementwise_op(name, "x", Trait::rounds, attributes.empty() ? infer_float_map : infer_activation, vector_row,
                        attributes);
}

template <int kInputs, class Function>
RowKernel library_row(const Signature& signature) {
  return with_float(signature.dtype(0), []<class T>() { return uniform_row<T, kInputs>(Function(), 10); });
}

/// For functions that networks hardly use: the C library's, one element at a time.
template <int kInputs = 1, class Function>
constexpr OpDef library_op(std::string_view name, Function /*function*/) {
  return elementwise_op(name, kInputs == 1 ? "x" : "a b", Trait::rounds, infer_float_map,
                        library_row<kInputs, Function>);
}

}  // namespace

constinit const OpDef op::kSqrt = vector_op("Sqrt");
constinit const OpDef op::kReciprocal = vector_op("Reciprocal");
constinit const OpDef op::kExp = vector_op("Exp");
constinit const OpDef op::kExpm1 = vector_op("Expm1");
constinit const OpDef op::kLog = vector_op("Log");
constinit const OpDef op::kLog1p = vector_op("Log1p");
constinit const OpDef op::kSin = vector_op("Sin");
constinit const OpDef op::kCos = vector_op("Cos");
constinit const OpDef op::kTanh = vector_op("Tanh");
constinit const OpDef op::kErf = vector_op("Erf");
constinit const OpDef op::kErfc = vector_op("Erfc");
constinit const OpDef op::kSigmoid = vector_op("Sigmoid");
constinit const OpDef op::kSoftplus = vector_op("Softplus");
constinit const OpDef op::kSwish = vector_op("Swish");
constinit const OpDef op::kHardSwish = vector_op("HardSwish");
constinit const OpDef op::kGelu = vector_op("Gelu", "tanh");
constinit const OpDef op::kHardSigmoid = vector_op("HardSigmoid", "alpha beta");
constinit const OpDef op::kElu = vector_op("Elu", "alpha");
constinit const OpDef op::kLeakyRelu = vector_op("LeakyRelu", "alpha");

constinit const OpDef op::kTan = library_op("Tan", [](auto x) { return std::tan(x); });
constinit const OpDef op::kAsin = library_op("Asin", [](auto x) { return std::asin(x); });
constinit const OpDef op::kAcos = library_op("Acos", [](auto x) { return std::acos(x); });
constinit const OpDef op::kAtan = library_op("Atan", [](auto x) { return std::atan(x); });
constinit const OpDef op::kSinh = library_op("Sinh", [](auto x) { return std::sinh(x); });
constinit const OpDef op::kCosh = library_op("Cosh", [](auto x) { return std::cosh(x); });
constinit const OpDef op::kAsinh = library_op("Asinh", [](auto x) { return std::asinh(x); });
constinit const OpDef op::kAcosh = library_op("Acosh", [](auto x) { return std::acosh(x); });
constinit const OpDef op::kAtanh = library_op("Atanh", [](auto x) { return std::atanh(x); });
constinit const OpDef op::kAtan2 = library_op<2>("Atan2", [](auto y, auto x) { return std::atan2(y, x); });

}  // namespace assay
