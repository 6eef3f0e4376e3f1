#include <algorithm>

#include "formats/common/composites.h"
#include "formats/onnx/export_table.h"

namespace assay::onnx {
namespace {

using composite::axis_move;
using composite::axis_range;

bool is_empty(const Value& value) { return value.shape().element_count().is(0); }

/// For ops whose second input is a shape or a list of axes.
Ref with_vector(Exporter& e, std::string_view op) { return e.input(0).apply(op, {e.vector(1)}); }

Ref export_shape_of(Exporter& e) { return e.input(0).shape().cast(e.result().dtype()); }

Ref export_reshape(Exporter& e) {
  const std::optional<Dims> dims = e.value(1).fact.ints();
  const bool keeps_zeros = !e.attrs().flag("zero_copies") && !(dims && std::count(dims->begin(), dims->end(), 0) == 0);
  return e.input(0).apply("Reshape", {e.vector(1)}, keeps_zeros ? Attrs{{"allowzero", 1}} : Attrs{});
}

Ref export_squeeze(Exporter& e) {
  if (!e.has_input(1)) return e.input(0).apply("Squeeze");
  return is_empty(e.value(1)) ? e.input(0) : with_vector(e, "Squeeze");
}

Ref export_transpose(Exporter& e) {
  Dims permutation = e.attrs().integers("perm");
  for (int64_t& axis : permutation) axis = normalize_axis(axis, static_cast<int>(permutation.size()));
  return permutation.empty() ? e.input(0) : e.input(0).transpose(permutation);
}

Refs export_split(Exporter& e) {
  const int64_t axis = e.attrs().integer("axis", 0);
  const size_t count = e.node().outputs().size();
  Dims known;
  for (const Value* part : e.node().outputs()) {
    if (part->shape()[axis].is_known()) known.push_back(part->shape()[axis].value());
  }
  Ref sizes = known.size() == count ? e.draft.i64s(known) : e.vector(1);
  const std::optional<std::vector<Dim>> given = e.value(1).fact.elements();
  const bool are_lengths = given && std::all_of(given->begin(), given->end(), std::mem_fn(&Dim::is_non_negative));
  if (known.size() < count && !are_lengths) {
    const Ref rest = e.input(0).dim(axis) - sizes.apply("ReduceSum") - sizes.like(1);
    sizes = rest.where(sizes.compare("Less", sizes.like(0)), sizes);
  }
  return e.draft.add_exactly("Split", Refs{e.input(0), sizes}, {{"axis", axis}},
                             std::vector(count, e.result().dtype()));
}

/// Whether a slice may go backwards from before the beginning, or to past the end. The core then takes nothing.
bool may_start_outside(const Exporter& e) {
  const std::optional<Dims> starts = e.value(1).fact.ints(), ends = e.value(2).fact.ints(),
                            axes = e.value(3).fact.ints(), steps = e.value(4).fact.ints();
  if (!steps) return true;
  for (size_t i = 0; i < steps->size(); ++i) {
    if ((*steps)[i] > 0) continue;
    if (!starts || !ends || !axes || (*ends)[i] >= INT32_MAX) return true;
    const Dim length = e.value(0).shape()[(*axes)[i]];
    if ((*starts)[i] < -(length.is_known() ? length.value() : 1)) return true;
  }
  return false;
}

Ref export_slice(Exporter& e) {
  if (is_empty(e.value(1))) return e.input(0);
  const Ref x = e.input(0), starts = e.vector(1), axes = e.vector(3), steps = e.vector(4);
  Ref ends = e.vector(2);
  if (may_start_outside(e)) {
    const Ref lengths = x.shape().apply("Gather", {axes});
    const Ref is_outside =
        starts.compare("Less", lengths.apply("Neg")).apply("And", {steps.compare("Less", steps.like(0))});
    ends = lengths.where(is_outside.apply("Or", {ends.compare("Greater", lengths)}), ends);
  }
  return x.apply("Slice", {starts, ends, axes, steps});
}

/// ONNX has no mode that repeats the edge as it mirrors.
Ref pad_symmetrically(Exporter& e) {
  const int rank = e.value(0).rank();
  const std::optional<Dims> known = e.value(1).fact.ints();
  const Ref pads = e.vector(1), one = pads.like(1);
  Ref x = e.input(0);
  for (int axis = 0; axis < rank; ++axis) {
    if (known && (*known)[axis] == 0 && (*known)[rank + axis] == 0) continue;
    const Ref length = x.dim(axis), period = (length + length).apply("Max", {one});
    const Ref before = pads.apply("Gather", {e.draft.i64(axis)}),
              after = pads.apply("Gather", {e.draft.i64(rank + axis)});
    const Ref phase = before.apply("Neg").apply("Range", {length + after, one}).apply("Mod", {period});
    x = x.apply("Gather", {phase.apply("Min", {period - one - phase})}, {{"axis", axis}});
  }
  return x;
}

Ref export_pad(Exporter& e) {
  const std::string_view mode = e.attrs().text("mode", "constant");
  if (is_empty(e.value(1))) return e.input(0);
  if (mode == "symmetric") return pad_symmetrically(e);
  const Ref value = e.value(2).shape().has_rank(0) ? e.input(2) : e.input(2).reshape({});
  return e.input(0).apply("Pad", {e.vector(1), mode == "constant" ? value : Ref()}, {{"mode", mode}});
}

Ref export_range(Exporter& e) {
  Refs bounds = e.inputs();
  for (size_t i = 0; i < bounds.size(); ++i) {
    if (!e.value(i).shape().has_rank(0)) bounds[i] = bounds[i].reshape({});
  }
  return e.draft.add("Range", bounds);
}

/// The second input, as i64 or, where the op takes that, as i32.
Ref indices_of(Exporter& e, bool takes_i32) {
  if (e.attrs().flag("strict") && !e.value(1).known()) {
    e.note("negative indices, which the source refuses, count from the end in ONNX");
  }
  const Ref indices = e.input(1);
  return takes_i32 && indices.dtype == DType::i32 ? indices : indices.cast(DType::i64);
}

Ref export_gather(Exporter& e) {
  const int64_t batch = e.attrs().integer("batch_dims", 0);
  if (batch == 0) return e.input(0).apply("Gather", {indices_of(e, true)}, {{"axis", e.attrs().integer("axis", 0)}});

  // GatherND has batch axes, but only gathers along the axis that follows them.
  const int rank = e.value(0).rank(), index_rank = e.value(1).rank(),
            axis = normalize_axis(e.attrs().integer("axis", 0), rank);
  const int64_t leading = batch < 0 ? batch + index_rank : batch;
  const Ref data = axis == leading ? e.input(0) : e.input(0).transpose(axis_move(rank, axis, leading));
  const Ref gathered = data.apply("GatherND", {indices_of(e, false).unsqueeze({-1})}, {{"batch_dims", leading}});
  if (axis == leading) return gathered;
  Dims order = axis_range(0, e.result().rank());
  std::rotate(order.begin() + leading, order.begin() + index_rank, order.begin() + index_rank + axis - leading);
  return gathered.transpose(order);
}

Ref export_gather_elements(Exporter& e) {
  return e.input(0).apply("GatherElements", {indices_of(e, true)}, {{"axis", e.attrs().integer("axis", 0)}});
}

Ref export_gather_nd(Exporter& e) {
  return e.input(0).apply("GatherND", {indices_of(e, false)}, {{"batch_dims", e.attrs().integer("batch_dims", 0)}});
}

Ref export_scatter(Exporter& e) {
  const bool by_element = e.node().is(op::kScatterElements);
  const std::string_view reduction = e.attrs().text("reduction", "none");
  Attrs attrs = {{"reduction", reduction == "sub" ? "add" : reduction}};
  if (by_element) attrs.emplace_back("axis", e.attrs().integer("axis", 0));
  const Ref updates = reduction == "sub" ? e.input(2).like(0) - e.input(2) : e.input(2);
  return e.input(0).apply(by_element ? "ScatterElements" : "ScatterND", {indices_of(e, by_element), updates}, attrs);
}

Ref export_sparse_to_dense(Exporter& e) {
  e.note("the checks on the indices of SparseToDense are left out");
  Ref indices = e.input(0).cast(DType::i64);
  if (e.value(0).rank() < 2) indices = indices.reshape({-1, 1});
  const Ref updates = e.input(2).apply("Expand", {indices.dim(0).unsqueeze({0})});
  return e.input(3).apply("Expand", {e.vector(1)}).apply("ScatterND", {indices, updates});
}

Refs export_top_k(Exporter& e) {
  const Attrs attrs = {{"axis", e.attrs().integer("axis", -1)}, {"largest", !e.attrs().flag("smallest")}};
  return e.draft.add("TopK", Refs{e.input(0), e.vector(1)}, attrs, {std::nullopt, DType::i64});
}

Refs export_unique(Exporter& e) {
  Attrs attrs = {{"sorted", e.attrs().flag("sorted")}};
  if (e.attrs().has("axis")) attrs.emplace_back("axis", e.attrs().integer("axis"));
  return e.draft.add("Unique", e.inputs(), attrs, {std::nullopt, DType::i64, DType::i64, DType::i64});
}

Ref export_non_max_suppression(Exporter& e) {
  const auto real = [&](size_t i) { return e.input(i).cast(DType::f32); };
  return real(0).apply("NonMaxSuppression", {real(1), e.scalar(2), real(3), real(4)},
                       {{"center_point_box", e.attrs().flag("centered")}}, DType::i64);
}

constexpr Export kExports[] = {
    {op::kBroadcast, [](Exporter& e) { return with_vector(e, "Expand"); }},
    {op::kConcat, "Concat"},
    {op::kIdentity, "Identity"},
    {op::kPad, export_pad},
    {op::kRange, export_range},
    {op::kReshape, export_reshape},
    {op::kShapeOf, export_shape_of},
    {op::kSlice, export_slice},
    {op::kSplit, export_split},
    {op::kSqueeze, export_squeeze},
    {op::kTile, [](Exporter& e) { return is_empty(e.value(1)) ? e.input(0) : with_vector(e, "Tile"); }},
    {op::kTranspose, export_transpose},
    {op::kUnsqueeze, [](Exporter& e) { return is_empty(e.value(1)) ? e.input(0) : with_vector(e, "Unsqueeze"); }},

    {op::kGather, export_gather},
    {op::kGatherElements, export_gather_elements},
    {op::kGatherND, export_gather_nd},
    {op::kNonMaxSuppression, export_non_max_suppression},
    {op::kNonZero, [](Exporter& e) { return e.input(0).apply("NonZero", {}, {}, DType::i64); }},
    {op::kScatterElements, export_scatter},
    {op::kScatterNDUpdate, export_scatter},
    {op::kSparseToDense, export_sparse_to_dense},
    {op::kTopK, export_top_k},
    {op::kUnique, export_unique},
};

}  // namespace

constinit const ExportTable kArrayExports = kExports;

}  // namespace assay::onnx
