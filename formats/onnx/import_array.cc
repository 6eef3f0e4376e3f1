#include <algorithm>

#include "core/limits.h"
#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

Value* import_constant(Call& call) {
  Builder& b = call.b;
  if (call.has("value")) return b.constant(call.tensor("value"));
  if (call.has("sparse_value")) return b.constant(call.sparse_tensor("sparse_value"));
  if (call.has("value_int")) return b.i64(call.integer("value_int"));
  if (call.has("value_ints")) return b.i64s(call.integers("value_ints"));
  if (call.has("value_float")) return b.scalar(call.real("value_float"), DType::f32);
  if (!call.has("value_floats")) fail("only constants of numbers and booleans are supported");
  const std::vector<float> values = call.reals("value_floats");
  return b.constant(Tensor::of({std::ssize(values)}, values));
}

Value* import_constant_of_shape(Call& call) {
  const Tensor value = call.has("value") ? call.tensor("value").reshaped({}) : Tensor::scalar(0.0F);
  return call.b.add(op::kBroadcast, {call.b.constant(value), call.input(0)});
}

Value* import_eye_like(Call& call) {
  const Expr x = call.input(0);
  if (x->rank() != 2) fail("{} is not a matrix", x->type());
  const Expr diagonal = call(iota(call.b, x.dim(1))) - call(iota(call.b, x.dim(0))).unsqueeze({1});
  return diagonal.equals(call.b.i64(call.integer("k", 0))).cast(call.dtype("dtype", x->dtype()));
}

Value* import_range(Call& call) {
  call.ignore({"stash_type"});  // Each element is computed on its own, so nothing accumulates.
  Values bounds = call.inputs();
  for (Value*& bound : bounds) bound = call.b.as_scalar(bound);
  return call.b.add(op::kRange, std::move(bounds));
}

Value* import_shape(Call& call) {
  const Expr shape = call.input(0).apply(op::kShapeOf);
  const int64_t start = call.integer("start", 0), end = call.integer("end", INT64_MAX);
  return start == 0 && end == INT64_MAX ? shape : shape.slice(0, start, end);
}

Value* import_size(Call& call) { return call.input(0).shape().reduce(op::kReduceProd, {0}, false); }

Value* import_reshape(Call& call) {
  const Expr shape = call.input(1);
  // The flag is left off where it provably does nothing, so that more rules apply.
  const std::optional<std::vector<Dim>> lengths = shape->fact.elements();
  const auto is_not_zero = [](Dim length) { return length.is_known() && !length.is(0); };
  const bool may_copy =
      !call.flag("allowzero") && !(lengths && std::all_of(lengths->begin(), lengths->end(), is_not_zero));
  return call.input(0).apply(op::kReshape, {shape}, may_copy ? Attributes{{"zero_copies", true}} : Attributes{});
}

Value* import_flatten(Call& call) { return composite::flatten(call.b, call.input(0), call.integer("axis", 1)); }

Value* import_squeeze(Call& call) {
  Value* axes = call.input_or_integers(1, "axes");
  const bool squeezes_all = axes == nullptr || (call.has("axes") && axes->shape()[0].is(0));
  return squeezes_all ? call.input(0).apply(op::kSqueeze) : call.input(0).apply(op::kSqueeze, {axes});
}

Value* import_unsqueeze(Call& call) {
  Value* axes = call.input_or_integers(1, "axes");
  return call.input(0).apply(op::kUnsqueeze, {axes ? axes : call.input(1)});
}

Value* import_transpose(Call& call) {
  Dims permutation = call.integers("perm", {});
  if (permutation.empty()) {
    permutation = axis_range(0, call.input(0)->rank());
    std::reverse(permutation.begin(), permutation.end());
  }
  return call.input(0).apply(op::kTranspose, {}, {{"perm", std::move(permutation)}});
}

Values import_split(Call& call) {
  const Expr x = call.input(0);
  const int64_t axis = call.integer("axis", 0), count = call.output_count();
  if (count == 0 || call.integer("num_outputs", count) != count) fail("num_outputs is not the number of outputs");
  Value* sizes = call.input_or_integers(1, "split");
  if (sizes == nullptr || sizes->shape().element_count().is(0)) {
    // Only the last part may be shorter.
    const Expr length = x.dim(axis), part = (length + (count - 1)) / count;
    sizes = join_dims(call.b, {part.apply(op::kBroadcast, {call.b.i64s({count - 1})}), length - part * (count - 1)});
  }
  return call.b.add_node(op::kSplit, {x, call.b.reshape(sizes, {count})}, {{"axis", axis}})->outputs();
}

bool are_at_least(const Value* integers, int64_t least) {
  const std::optional<std::vector<Dim>> elements = integers->fact.elements();
  return elements && std::all_of(elements->begin(), elements->end(), [&](Dim element) {
           return element.is_known() ? element.value() >= least : (element - least).is_non_negative();
         });
}

Value* import_slice(Call& call) {
  Builder& b = call.b;
  const Expr x = call.input(0);
  Value *starts = call.input_or_integers(1, "starts"), *ends = call.input_or_integers(2, "ends");
  if (starts == nullptr || ends == nullptr) fail("the starts or the ends are missing");
  Value *axes = call.input_or_integers(3, "axes"), *steps = call.optional_input(4);
  const Dim count = starts->shape()[0];
  const bool is_counted = count.is_known() && count.value() <= limits::kRank;
  if (axes == nullptr) axes = is_counted ? b.i64s(axis_range(0, count.value())) : iota(b, b.dim_of(starts, 0));
  if (steps == nullptr) {
    steps = is_counted ? b.i64s(Dims(count.value(), 1)) : filled(b, b.shape_of(starts), 1, DType::i64);
  } else if (!are_at_least(steps, 0) && !are_at_least(starts, -1)) {
    // Going backwards from before the beginning, ONNX still takes the first element, where Python takes none.
    starts = call(starts).cast(DType::i64).apply(op::kMax, {-gather(x.shape(), axes)});
  }
  return x.apply(op::kSlice, {starts, ends, axes, steps});
}

/// Pads for all the axes of x, from the starts and then the ends of some.
Value* pads_of_all_axes(Expr x, Expr pads, Value* axes) {
  Builder& b = x.builder();
  const int rank = x->rank();
  const Expr starts = wrap_negative(x.like(axes).cast(DType::i64), rank);
  check((starts >= 0) & (starts < rank), "an axis to pad is out of range");
  return b.add(op::kScatterElements,
               {b.i64s(Dims(2 * rank, 0)), b.concat({starts, starts + rank}, 0), pads.cast(DType::i64)});
}

Value* import_pad(Call& call) {
  const Expr x = call.input(0);
  Value* pads = call.input_or_integers(1, "pads");
  if (pads == nullptr) fail("the pads are missing");
  if (call.has_input(3)) pads = pads_of_all_axes(x, call(pads), call.input(3));
  Value* value = call.optional_input(2);
  const bool has_value = value != nullptr && !value->shape().element_count().is(0);
  const std::string mode(call.choice("mode", {"constant", "reflect", "edge", "wrap", "symmetric"}));
  return x.apply(op::kPad, {pads, has_value ? call.b.as_scalar(value) : x.like(call.real("value", 0))},
                 {{"mode", mode}});
}

Value* import_center_crop_pad(Call& call) {
  const Expr x = call.input(0);
  const Dims axes = call.integers("axes", axis_range(0, x->rank()));
  const Expr growth = call.input(1).cast(DType::i64) - call.b.dims_of(x, axes), before = growth / 2;
  const Expr pads = call(call.b.concat({before, growth - before}, 0));
  return x.apply(op::kPad, {pads_of_all_axes(x, pads, call.b.i64s(axes)), 0});
}

template <Value* kLowering(Builder&, Value*, int64_t, composite::BlockOrder, bool)>
Value* import_blocks(Call& call) {
  const bool blocks_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  return kLowering(call.b, call.input(0), call.positive("blocksize"),
                   blocks_first ? composite::BlockOrder::blocks_first : composite::BlockOrder::depth_first, false);
}

Value* import_trilu(Call& call) {
  Value* diagonal = call.has_input(1) ? call.input(1) : call.b.i64(0);
  const bool upper = call.flag("upper", true);
  return composite::keep_diagonals(call.b, call.input(0), upper ? diagonal : nullptr, upper ? nullptr : diagonal);
}

Value* import_reverse_sequence(Call& call) {
  return composite::reverse_sequence(call.b, call.input(0), call.input(1), call.integer("batch_axis", 1),
                                     call.integer("time_axis", 0));
}

Values import_dropout(Call& call) {
  const Expr x = call.input(0);
  call.ignore({"seed", "ratio"});
  if (call.opset < 7 && !call.flag("is_test")) fail("training mode is not supported");
  const Expr ratio = call.has_input(1) ? call.input(1) : call(call.b.scalar(0.5F));
  if (call.has_input(2)) check(call.input(2).apply(op::kNot) | ratio.equals(0), "training mode is not supported");
  if (!call.wants_output(1)) return {x};
  return {x, filled(call.b, x.shape(), 1, call.opset < 10 ? x->dtype() : DType::boolean)};
}

constexpr Import kImports[] = {
    direct("Concat", op::kConcat).integer("axis"),
    direct("Expand", op::kBroadcast),
    direct("Tile", op::kTile),
    custom("CenterCropPad", import_center_crop_pad),
    custom("Constant", import_constant),
    custom("ConstantOfShape", import_constant_of_shape),
    custom("DepthToSpace", import_blocks<composite::depth_to_space>),
    custom("Dropout", import_dropout),
    custom("EyeLike", import_eye_like),
    custom("Flatten", import_flatten),
    custom("Pad", import_pad),
    custom("Range", import_range),
    custom("Reshape", import_reshape),
    custom("ReverseSequence", import_reverse_sequence),
    custom("Shape", import_shape),
    custom("Size", import_size),
    custom("Slice", import_slice),
    custom("SpaceToDepth", import_blocks<composite::space_to_depth>),
    custom("Split", import_split),
    custom("Squeeze", import_squeeze),
    custom("Transpose", import_transpose),
    custom("Trilu", import_trilu),
    custom("Unsqueeze", import_unsqueeze),
};

}  // namespace

constinit const ImportTable kArrayImports = kImports;

}  // namespace assay::onnx
