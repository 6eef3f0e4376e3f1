// Gathers and scatters: indices become checked positions of rows, which are then read or written.

#include <algorithm>
#include <cmath>

#include "core/ops/indices.h"
#include "core/ops/ops.h"
#include "core/ops/shape_rules.h"
#include "core/ops/strided_copy.h"

namespace assay {
namespace {

using Positions = std::span<const int64_t>;

// Calls `work(bytes)`, with a constant for the sizes of single elements so that their memcpy is one move.
template <class Work>
void with_row_bytes(int64_t bytes, const Work& work) {
  if (bytes == 1) return work(std::integral_constant<int64_t, 1>());
  if (bytes == 4) return work(std::integral_constant<int64_t, 4>());
  if (bytes == 8) return work(std::integral_constant<int64_t, 8>());
  work(bytes);
}

void read_rows(const std::byte* table, Positions rows, int64_t row_bytes, std::byte* to) {
  with_row_bytes(row_bytes, [&](auto bytes) {
    for (size_t i = 0; i < rows.size(); ++i) std::memcpy(to + i * bytes, table + rows[i] * bytes, bytes);
  });
}

// With a `step` of 0, every row gets the same update.
void write_rows(const std::byte* from, int64_t step, Positions rows, int64_t row_bytes, std::byte* table) {
  with_row_bytes(row_bytes, [&](auto bytes) {
    for (size_t i = 0; i < rows.size(); ++i) std::memcpy(table + rows[i] * bytes, from + i * step, bytes);
  });
}

// Data seen as [batches, tables, rows, row_bytes]. Each batch has its own positions, for all of its tables.
struct Tables {
  int64_t batches, tables, rows, row_bytes;

  void gather(const Tensor& data, Positions positions, Tensor& result) const {
    const int64_t picks = positions.size() / batches;
    parallel_for(batches * tables * picks, 1 + row_bytes * kNanosecondsPerCopiedByte, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t table = begin / picks, first = begin % picks, count = std::min(picks - first, end - begin);
        read_rows(data.bytes() + table * rows * row_bytes, positions.subspan(table / tables * picks + first, count),
                  row_bytes, result.mutable_bytes() + begin * row_bytes);
        begin += count;
      }
    });
  }
};

// The axes [first, last) of the data are the indexed ones.
Tables tables_of(const Signature& signature, int batch_dims, int first, int last) {
  const Dims dims = signature.dims(0);
  return {count_between(dims, 0, batch_dims), count_between(dims, batch_dims, first), count_between(dims, first, last),
          count_between(dims, last, dims.size()) * static_cast<int64_t>(size_of(signature.dtype(0)))};
}

std::vector<Dim> joined(std::initializer_list<std::vector<Dim>> parts) {
  std::vector<Dim> dims;
  for (const std::vector<Dim>& part : parts) dims.insert(dims.end(), part.begin(), part.end());
  return dims;
}

bool has_ranks(const Inference& node) { return node.shape(0).has_rank() && node.shape(1).has_rank(); }

// At most `most`, and it may count from the end of the indices' axes.
int batch_dims_of(const Application& node, int most) {
  const int64_t given = node.attrs.integer("batch_dims", 0);
  const int64_t count = given < 0 ? given + node.shape(1).rank() : given;
  if (count < 0 || count > most)
    fail("batch_dims={} does not fit {} and {}", given, node.describe(0), node.describe(1));
  return count;
}

std::vector<Dim> batch_shape(const Inference& node, int batch_dims) {
  const std::optional<Shape> shape = merge(Shape(axes_between(node.shape(0).dims(), 0, batch_dims)),
                                           Shape(axes_between(node.shape(1).dims(), 0, batch_dims)));
  if (!shape) fail("the first {} axes of {} and {} must agree", batch_dims, node.describe(0), node.describe(1));
  return shape->dims();
}

int axis_of(const Application& node) { return normalize_axis(node.attrs.integer("axis", 0), node.shape(0).rank()); }

void add_gathered(Inference& node, Shape shape) {
  node.require_integer(1);
  node.add_output(node.dtype(0), std::move(shape));
  node.propagate_moved(operands(0));
}

void infer_gather(Inference& node) {
  if (!has_ranks(node)) return add_gathered(node, Shape());
  const std::vector<Dim>&data = node.shape(0).dims(), &indices = node.shape(1).dims();
  const int axis = axis_of(node), batch_dims = batch_dims_of(node, std::min<int>(axis, indices.size()));
  add_gathered(node,
               joined({batch_shape(node, batch_dims), axes_between(data, batch_dims, axis),
                       axes_between(indices, batch_dims, indices.size()), axes_between(data, axis + 1, data.size())}));
}

Kernel prepare_gather(const Signature& signature) {
  const int axis = axis_of(signature);
  return [tables = tables_of(signature, batch_dims_of(signature, axis), axis, axis + 1),
          strict = signature.attrs.flag("strict")](Inputs inputs, Outputs outputs) {
    Indices indices(*inputs[1], strict);
    tables.gather(*inputs[0], indices.resolve_on_axis(tables.rows), *outputs[0]);
  };
}

// The shape of what index tuples pick from the data.
Shape picked_by_tuples(const Inference& node) {
  node.require_min_rank(1, 1);
  const Dim depth = node.shape(1)[-1];
  if (!has_ranks(node) || !depth.is_known()) return {};
  const std::vector<Dim>&data = node.shape(0).dims(), &indices = node.shape(1).dims();
  const int batch_dims = batch_dims_of(node, std::min(data.size(), indices.size() - 1));
  if (depth.value() > data.size() - batch_dims) {
    fail("{} has more coordinates than {} has axes", node.describe(1), node.describe(0));
  }
  return joined({batch_shape(node, batch_dims), axes_between(indices, batch_dims, indices.size() - 1),
                 axes_between(data, batch_dims + depth.value(), data.size())});
}

// Where index tuples find their rows.
struct TupleLayout {
  explicit TupleLayout(const Signature& signature) : strict(signature.attrs.flag("strict")) {
    const Dims indices = signature.dims(1);
    const int first = batch_dims_of(signature, indices.size()), last = first + indices.back();
    tables = tables_of(signature, first, first, last);
    box = axes_between(signature.dims(0), first, last);
    count = count_between(indices, 0, indices.size() - 1);
  }

  bool strict;
  Tables tables;
  Dims box;
  int64_t count;
};

Kernel prepare_gather_nd(const Signature& signature) {
  return [layout = TupleLayout(signature)](Inputs inputs, Outputs outputs) {
    Indices indices(*inputs[1], layout.strict);
    layout.tables.gather(*inputs[0], indices.resolve_tuples(layout.box, layout.count), *outputs[0]);
  };
}

// Indices of single elements have the data's rank, and off the axis they must stay within the data.
void check_element_indices(const Inference& node) {
  if (!has_ranks(node)) return;
  node.require_rank(1, node.shape(0).rank());
  const int axis = axis_of(node);
  for (int other = 0; other < node.shape(0).rank(); ++other) {
    if (other != axis && is_positive(node.shape(1)[other] - node.shape(0)[other])) {
      fail("{} is longer than {} on axis {}", node.describe(1), node.describe(0), other);
    }
  }
}

void infer_gather_elements(Inference& node) {
  check_element_indices(node);
  add_gathered(node, node.shape(1));
}

Kernel prepare_gather_elements(const Signature& signature) {
  const Dims dims = signature.dims(0);
  return [tables = tables_of(signature, 0, 0, dims.size()), strides = strides_of(dims), axis = axis_of(signature)](
             Inputs inputs, Outputs outputs) {
    Indices indices(*inputs[1], /*strict=*/false);
    tables.gather(*inputs[0], indices.resolve_elements(inputs[0]->dims(), strides, axis), *outputs[0]);
  };
}

enum class Reduction { none, add, sub, mul, min, max };

Reduction reduction_of(const Application& node) {
  return static_cast<Reduction>(choice_of(node, "reduction", {"none", "add", "sub", "mul", "min", "max"}));
}

// Booleans become 0 or 1 again after each step, which makes add, sub and mul into or, xor and and.
template <class T>
T reduced(Reduction reduction, T old, T update) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto a = static_cast<Wrapping>(old), b = static_cast<Wrapping>(update);
  if (reduction == Reduction::add) return static_cast<T>(a + b);
  if (reduction == Reduction::sub) return static_cast<T>(a - b);
  const Wrapping product = a * b;
  if (reduction == Reduction::mul) return static_cast<T>(product);
  return std::isnan(update) || (reduction == Reduction::min ? update < old : update > old) ? update : old;
}

void scatter(Inputs inputs, Positions rows, int64_t row_bytes, Reduction reduction, Tensor& result) {
  std::memcpy(result.mutable_bytes(), inputs[0]->bytes(), result.byte_size());
  if (reduction == Reduction::none) {
    return write_rows(inputs[2]->bytes(), row_bytes, rows, row_bytes, result.mutable_bytes());
  }
  const auto reduce_rows = [&]<class T>() {
    const int64_t columns = row_bytes / sizeof(T);
    const T* update = inputs[2]->data<T>();
    for (const int64_t row : rows) {
      T* line = result.mutable_data<T>() + row * columns;
      for (int64_t i = 0; i < columns; ++i) line[i] = reduced(reduction, line[i], *update++);
    }
  };
  if (result.dtype() == DType::boolean) return reduce_rows.operator()<bool>();
  with_number(result.dtype(), reduce_rows);
}

void add_scattered(Inference& node, const Shape& picked) {
  node.require_integer(1);
  const bool is_single = picked.has_rank(0) && !provably_different(node.shape(2).element_count(), 1);
  if (!is_single && !merge(picked, node.shape(2))) fail("{} must have the shape {}", node.describe(2), picked);
  node.add_output(node.common_dtype({0, 2}), node.shape(0));
  if (reduction_of(node) == Reduction::none) node.propagate_moved(operands(0, 2));
}

void infer_scatter_elements(Inference& node) {
  check_element_indices(node);
  add_scattered(node, node.shape(1));
}

Kernel prepare_scatter_elements(const Signature& signature) {
  return [strides = strides_of(signature.dims(0)), axis = axis_of(signature), reduction = reduction_of(signature)](
             Inputs inputs, Outputs outputs) {
    Indices indices(*inputs[1], /*strict=*/false);
    scatter(inputs, indices.resolve_elements(inputs[0]->dims(), strides, axis), size_of(inputs[0]->dtype()), reduction,
            *outputs[0]);
  };
}

Kernel prepare_scatter_nd(const Signature& signature) {
  return [layout = TupleLayout(signature), reduction = reduction_of(signature)](Inputs inputs, Outputs outputs) {
    Indices indices(*inputs[1], layout.strict);
    scatter(inputs, indices.resolve_tuples(layout.box, layout.count), layout.tables.row_bytes, reduction, *outputs[0]);
  };
}

void infer_sparse_to_dense(Inference& node) {
  node.require_integer(0);
  require_one_element(node, 3);
  const Shape &indices = node.shape(0), &values = node.shape(2);
  if (indices.dims().size() > 2) fail("{} may have at most 2 axes", node.describe(0));
  if (values.dims().size() > 1) fail("{} must be a scalar or a vector", node.describe(2));
  Shape shape = shape_input(node, 1);
  if (indices.has_rank()) {
    const Dim count = indices.rank() == 0 ? 1 : indices[0], depth = indices.rank() == 2 ? indices[1] : 1;
    if (values.has_rank(1) && provably_different(values[0], count)) {
      fail("{} must have one entry per row of {}", node.describe(2), node.describe(0));
    }
    if (shape.has_rank() && provably_different(depth, shape.rank())) {
      fail("{} does not address a tensor of shape {}", node.describe(0), shape);
    }
  }
  node.add_output(node.common_dtype({2, 3}), std::move(shape));
  node.propagate_moved(operands(2, 3));
}

void require_rising(Positions positions) {
  const auto fall = std::ranges::adjacent_find(positions, std::greater_equal());
  if (fall == positions.end()) return;
  fail("row {} of the indices is {}", fall - positions.begin() + 1, fall[0] == fall[1] ? "repeated" : "out of order");
}

Kernel prepare_sparse_to_dense(const Signature& signature) {
  const Dims dims = signature.output_dims();
  const int64_t width = size_of(signature.output_dtype());
  return [width, fill = StridedCopy(signature.output_dtype(), dims, {Dims(dims.size(), 0)}, {strides_of(dims)}),
          sorted = signature.attrs.flag("sorted")](Inputs inputs, Outputs outputs) {
    Indices indices(*inputs[0], /*strict=*/true);
    const Positions positions = indices.resolve_tuples(outputs[0]->dims(), inputs[0]->rank() ? inputs[0]->dim(0) : 1);
    if (sorted) require_rising(positions);
    fill(inputs[3]->bytes(), outputs[0]->mutable_bytes());
    write_rows(inputs[2]->bytes(), inputs[2]->rank() * width, positions, width, outputs[0]->mutable_bytes());
  };
}

}  // namespace

constinit const OpDef op::kGather{
    .name = "Gather",
    .inputs = "data indices",
    .attributes = "axis batch_dims strict",
    .infer = infer_gather,
    .prepare = prepare_gather,
    .flops = output_size,
};

constinit const OpDef op::kGatherElements{
    .name = "GatherElements",
    .inputs = "data indices",
    .attributes = "axis",
    .infer = infer_gather_elements,
    .prepare = prepare_gather_elements,
    .flops = output_size,
};

constinit const OpDef op::kGatherND{
    .name = "GatherND",
    .inputs = "data indices",
    .attributes = "batch_dims strict",
    .infer = [](Inference& node) { add_gathered(node, picked_by_tuples(node)); },
    .prepare = prepare_gather_nd,
    .flops = output_size,
};

constinit const OpDef op::kScatterElements{
    .name = "ScatterElements",
    .inputs = "data indices updates",
    .attributes = "axis reduction",
    .traits = Trait::widens,
    .infer = infer_scatter_elements,
    .prepare = prepare_scatter_elements,
};

constinit const OpDef op::kScatterNDUpdate{
    .name = "ScatterNDUpdate",
    .inputs = "data indices updates",
    .attributes = "reduction strict",
    .traits = Trait::widens,
    .infer = [](Inference& node) { add_scattered(node, picked_by_tuples(node)); },
    .prepare = prepare_scatter_nd,
};

constinit const OpDef op::kSparseToDense{
    .name = "SparseToDense",
    .inputs = "indices shape values fill",
    .attributes = "sorted",
    .needs_values = operands(1),
    .infer = infer_sparse_to_dense,
    .prepare = prepare_sparse_to_dense,
};

}  // namespace assay
