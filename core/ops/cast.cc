#include "core/ops/elementwise.h"

namespace assay {
namespace {

void infer_cast(Inference& node) {
  const DType to = node.attrs.dtype("to");
  node.add_output(to, node.shape(0));
  // An element that the new type may not hold is dropped by the caller of the rule.
  node.propagate_elementwise([to](std::span<const Dim> x) {
    if (to != DType::boolean) return x[0];
    if (x[0].is_known()) return Dim(x[0].value() != 0);
    return (x[0] - 1).is_non_negative() ? Dim(1) : Dim::unknown();
  });
}

void infer_bitcast(Inference& node) {
  const DType from = node.dtype(0), to = node.attrs.dtype("to");
  if (to == DType::boolean && from != to) fail("{} cannot be reinterpreted as booleans", node.describe(0));
  Shape shape = node.shape(0);
  if (shape.has_rank() && size_of(to) < size_of(from)) {
    shape.dims().emplace_back(size_of(from) / size_of(to));
  } else if (shape.has_rank() && size_of(to) > size_of(from)) {
    const auto parts = static_cast<int64_t>(size_of(to) / size_of(from));
    if (shape.rank() == 0 || provably_different(shape[-1], parts)) {
      fail("{} needs a last axis of length {} to be reinterpreted as {}", node.describe(0), parts, to);
    }
    shape.dims().pop_back();
  }
  node.add_output(to, std::move(shape));
}

Kernel prepare_bitcast(const Signature& /*signature*/) {
  return [](Inputs in, Outputs out) { std::memcpy(out[0]->mutable_bytes(), in[0]->bytes(), in[0]->byte_size()); };
}

}  // namespace

// Whether a Cast rounds or decides depends on its two types; the traits say what it may do.
constinit const OpDef op::kCast{
    .name = "Cast",
    .inputs = "x",
    .attributes = "to",
    .traits = Trait::elementwise | Trait::rounds | Trait::decides,
    .infer = infer_cast,
    .prepare = prepare_elementwise,
    .row = [](const Signature& signature) { return cast_row(signature.dtype(0), signature.output_dtype()); },
};

constinit const OpDef op::kBitcast{
    .name = "Bitcast",
    .inputs = "x",
    .attributes = "to",
    .infer = infer_bitcast,
    .prepare = prepare_bitcast,
};

}  // namespace assay
