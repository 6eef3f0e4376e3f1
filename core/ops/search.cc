// Ops that find elements by their values.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/ops/axis_view.h"
#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"
#include "core/parallel.h"

namespace assay {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

// Maps elements of any type to integers in the same order. The two zeros are equal, and NaN is the largest value.
void write_order_keys(const Tensor& x, uint64_t* keys) {
  convert_elements(x.bytes(), x.dtype(), keys, is_float(x.dtype()) ? DType::f64 : DType::u64, x.size());
  const std::span<uint64_t> all(keys, x.size());
  if (is_signed_integer(x.dtype())) {
    for (uint64_t& key : all) key ^= kSignBit;
  } else if (is_float(x.dtype())) {
    for (uint64_t& key : all) {
      key = std::isnan(std::bit_cast<double>(key)) ? ~uint64_t{0} : key > kSignBit ? ~key : key | kSignBit;
    }
  }
}

void infer_non_zero(Inference& node) {
  const Shape& shape = node.shape(0);
  node.add_output(DType::i64, Shape::of({shape.has_rank() ? Dim(shape.rank()) : Dim::unknown(), Dim::unknown()}));
}

void find_non_zero(Inputs inputs, Outputs outputs) {
  const Tensor flags = inputs[0]->cast(DType::boolean);
  const uint8_t* is_set = flags.data<uint8_t>();
  const int64_t count = flags.size() - std::count(is_set, is_set + flags.size(), 0);
  Tensor result(DType::i64, {flags.rank(), count});
  int64_t* column = result.mutable_data<int64_t>();
  for (int64_t position = 0; position < flags.size(); ++position) {
    if (!is_set[position]) continue;
    for (int64_t axis = flags.rank() - 1, rest = position; axis >= 0; rest /= flags.dim(axis--)) {
      column[axis * count] = rest % flags.dim(axis);
    }
    ++column;
  }
  *outputs[0] = std::move(result);
}

void infer_top_k(Inference& node) {
  node.require_integer(1);
  require_one_element(node, 1);
  const Dim k = node.input(1).element();
  const int64_t axis = node.attrs.integer("axis", -1);
  Shape shape = node.shape(0);
  if (k.is_known() && (k.value() < 0 || is_positive(k - shape[axis]))) {
    fail("cannot take {} elements from axis {} of {}", k, axis, node.describe(0));
  }
  if (shape.has_rank()) shape.dims()[normalize_axis(axis, shape.rank())] = k;
  node.add_output(node.dtype(0), shape);
  node.add_output(DType::i64, shape);
}

struct Ranked {
  uint64_t key;
  int64_t index;
  bool operator<(const Ranked& other) const { return key != other.key ? key < other.key : index < other.index; }
};

void sort_first(Ranked* entries, int64_t k, int64_t count) {
  // A heap turns most elements away with one comparison, but only while it is small.
  if (k * 32 < count) return std::partial_sort(entries, entries + k, entries + count);
  std::nth_element(entries, entries + k, entries + count);
  std::sort(entries, entries + k);
}

Kernel prepare_top_k(const Signature& signature) {
  const Dims dims = signature.dims(0);
  const int axis = normalize_axis(signature.attrs.integer("axis", -1), dims.size());
  const uint64_t flip = signature.attrs.flag("smallest") ? 0 : ~uint64_t{0};
  return [x = AxisView::of(dims, axis), k = signature.output_dims()[axis], flip](Inputs inputs, Outputs outputs) {
    const Scratch key_memory(inputs[0]->size() * sizeof(uint64_t));
    uint64_t* keys = key_memory.as<uint64_t>();
    write_order_keys(*inputs[0], keys);
    const size_t width = size_of(inputs[0]->dtype());
    parallel_for(x.outer * x.inner, 4.0 * x.length + 30.0 * k, [&](int64_t begin, int64_t end) {
      const Scratch entry_memory(x.length * sizeof(Ranked));
      Ranked* entries = entry_memory.as<Ranked>();
      for (int64_t line = begin; line < end; ++line) {
        const int64_t outer = line / x.inner, inner = line % x.inner;
        const int64_t from = outer * x.length * x.inner + inner, to = outer * k * x.inner + inner;
        for (int64_t i = 0; i < x.length; ++i) entries[i] = {keys[from + i * x.inner] ^ flip, i};
        sort_first(entries, k, x.length);
        for (int64_t i = 0; i < k; ++i) {
          std::memcpy(outputs[0]->mutable_bytes() + (to + i * x.inner) * width,
                      inputs[0]->bytes() + (from + entries[i].index * x.inner) * width, width);
          outputs[1]->mutable_data<int64_t>()[to + i * x.inner] = entries[i].index;
        }
      }
    });
  };
}

void infer_unique(Inference& node) {
  Shape values = Shape::of_rank(1);
  Dim length = node.shape(0).element_count();
  if (node.attrs.has("axis")) {
    const int64_t axis = node.attrs.integer("axis");
    values = node.shape(0);
    length = values[axis];
    if (values.has_rank()) values.dims()[normalize_axis(axis, values.rank())] = Dim::unknown();
  }
  node.add_output(node.dtype(0), std::move(values));
  node.add_output(DType::i64, Shape::of_rank(1));
  node.add_output(DType::i64, Shape::of({length}));
  node.add_output(DType::i64, Shape::of_rank(1));
}

// For each slice along the axis, the first one that equals it; and those first ones in rising order of their values.
std::pair<Dims, Dims> group_slices(const Tensor& tensor, int axis) {
  const AxisView x = AxisView::of(tensor.dims(), axis);
  std::vector<uint64_t> keys(tensor.size());
  write_order_keys(tensor, keys.data());
  const auto is_less = [&](int64_t a, int64_t b) {
    for (int64_t start = 0; start < tensor.size(); start += x.length * x.inner) {
      const uint64_t *left = &keys[start + a * x.inner], *right = &keys[start + b * x.inner];
      const auto [in_left, in_right] = std::mismatch(left, left + x.inner, right);
      if (in_left != left + x.inner) return *in_left < *in_right;
    }
    return false;
  };
  Dims order(x.length), first_equal(x.length), firsts;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), is_less);
  for (const int64_t slice : order) {
    if (firsts.empty() || is_less(firsts.back(), slice)) firsts.push_back(slice);
    first_equal[slice] = firsts.back();
  }
  return {std::move(first_equal), std::move(firsts)};
}

Kernel prepare_unique(const Signature& signature) {
  const Dims dims = signature.attrs.has("axis") ? signature.dims(0) : Dims{element_count(signature.dims(0))};
  const int axis = normalize_axis(signature.attrs.integer("axis", 0), dims.size());
  return [dims, axis, sorted = signature.attrs.flag("sorted")](Inputs inputs, Outputs outputs) {
    const Tensor x = inputs[0]->reshaped(dims);
    auto [first_equal, firsts] = group_slices(x, axis);
    if (!sorted) std::ranges::sort(firsts);
    Dims group_of_first(dims[axis]), counts(firsts.size());
    for (size_t group = 0; group < firsts.size(); ++group) group_of_first[firsts[group]] = group;
    for (int64_t slice = 0; slice < dims[axis]; ++slice) {
      const int64_t group = group_of_first[first_equal[slice]];
      outputs[2]->mutable_data<int64_t>()[slice] = group;
      ++counts[group];
    }
    *outputs[1] = Tensor::i64s(firsts);
    *outputs[0] = compute(op::kGather, {x, *outputs[1]}, {{"axis", axis}});
    *outputs[3] = Tensor::i64s(counts);
  };
}

}  // namespace

constinit const OpDef op::kNonZero{
    .name = "NonZero",
    .inputs = "x",
    .traits = Trait::decides,
    .infer = infer_non_zero,
    .prepare = [](const Signature&) -> Kernel { return find_non_zero; },
};

constinit const OpDef op::kTopK{
    .name = "TopK",
    .inputs = "x k",
    .attributes = "axis smallest",
    .traits = Trait::decides,
    .needs_values = operands(1),
    .infer = infer_top_k,
    .prepare = prepare_top_k,
};

constinit const OpDef op::kUnique{
    .name = "Unique",
    .inputs = "x",
    .attributes = "axis sorted",
    .traits = Trait::decides,
    .infer = infer_unique,
    .prepare = prepare_unique,
};

}  // namespace assay
