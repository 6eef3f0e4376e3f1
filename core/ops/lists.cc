// The list ops. A list's type carries the shape that each of its elements must fit, as far as it is known. A write
// narrows that shape only if it is `uniform`, and ListInsert widens it, so a loop that generalizes the types that it
// carries never claims more than holds in every iteration.
#include <algorithm>
#include <array>

#include "core/control_flow.h"
#include "core/limits.h"
#include "core/ops/ops.h"
#include "core/signature.h"
#include "core/tensor_list.h"

namespace assay {
namespace {

// What a `shape` input says of the elements.
Shape declared_shape(const Fact& fact) {
  if (!fact.shape().has_rank(1) || !fact.shape()[0].is_known()) return {};
  if (fact.shape()[0].value() > limits::kRank) fail("an element shape of {} has too many axes", fact.type);
  std::vector<Dim> dims = fact.elements().value_or(std::vector<Dim>());
  for (Dim& dim : dims) {
    if (!dim.is_non_negative()) dim = Dim::unknown();
  }
  return dims;
}

[[noreturn]] void refuse_shape(const Shape& elements, const Shape& other) {
  fail("the list's elements have the shape {}, which {} contradicts", elements, other);
}

[[noreturn]] void refuse_index(const TensorList& list, int64_t index) {
  fail("index {} is outside a list of length {}", index, list.length());
}

Shape refined(const Shape& elements, const Shape& other) {
  std::optional<Shape> merged = merge(elements, other);
  if (!merged) refuse_shape(elements, other);
  return *std::move(merged);
}

Shape with_leading(Dim length, Shape shape) {
  if (shape.has_rank()) shape.dims().insert(shape.dims().begin(), length);
  return shape;
}

Shape with_open_axis(Shape shape, int64_t axis) {
  if (shape.has_rank()) shape.dims()[normalize_axis(axis, shape.rank())] = Dim::unknown();
  return shape;
}

// Type rules.

void require_index(const Inference& node, int i) {
  if (!node.has_input(i)) return;
  node.require_integer(i);
  if (provably_different(node.shape(i).element_count(), 1)) fail("{} must have one element", node.describe(i));
}

void require_vector(const Inference& node, int i) {
  node.require_integer(i);
  node.require_rank(i, 1);
}

Shape optional_shape(const Inference& node, int i) {
  if (!node.has_input(i)) return {};
  node.require_integer(i);
  return declared_shape(node.input(i));
}

Shape shape_read(const Inference& node, int shape_input) {
  return refined(node.shape(0), optional_shape(node, shape_input));
}

void add_list(Inference& node, DType dtype, Shape elements) { node.add_output({dtype, std::move(elements), true}); }

void add_written_list(Inference& node, const Shape& element) {
  const Shape narrowed = refined(node.shape(0), element);
  add_list(node, node.common_dtype({0, 2}), node.attrs.flag("uniform") ? narrowed : node.shape(0));
}

void infer_reserve(Inference& node) {
  require_index(node, 0);
  add_list(node, node.attrs.dtype("dtype"), optional_shape(node, 1));
}

void infer_get(Inference& node) {
  require_index(node, 1);
  node.add_output(node.dtype(0), shape_read(node, 2));
}

void infer_set(Inference& node) {
  require_index(node, 1);
  add_written_list(node, node.shape(2));
}

void infer_insert(Inference& node) {
  require_index(node, 2);
  add_list(node, node.common_dtype({0, 1}), generalize(node.shape(0), node.shape(1)));
}

void infer_erase(Inference& node) {
  require_index(node, 1);
  node.add_output(node.input(0).type);
}

void infer_split(Inference& node) {
  require_vector(node, 1);
  add_list(node, node.dtype(0), with_open_axis(node.shape(0), node.attrs.integer("axis", 0)));
}

void infer_concat(Inference& node) {
  node.add_output(node.dtype(0), with_open_axis(shape_read(node, 1), node.attrs.integer("axis", 0)));
  node.add_output(DType::i64, Shape::of_rank(1));
}

void infer_gather(Inference& node) {
  require_vector(node, 1);
  node.add_output(node.dtype(0), with_leading(node.shape(1)[0], shape_read(node, 2)));
}

void infer_scatter(Inference& node) {
  require_vector(node, 1);
  node.require_min_rank(2, 1);
  if (provably_different(node.shape(1)[0], node.shape(2)[0])) {
    fail("{} must have one row for each of {}", node.describe(2), node.describe(1));
  }
  add_written_list(node, slice_type(node.input(2).type).shape);
}

// Kernels.

// Reads the elements of a list. Unset slots are zeros, of the shape that the list, the op or a set element gives.
class ElementReader {
 public:
  ElementReader(Inputs inputs, size_t shape_input)
      : list_(inputs[0]->list()),
        dtype_(inputs[0]->dtype()),
        shape_(shape_input < inputs.size() ? refined(list_.element_shape, declared_shape(*inputs[shape_input]))
                                           : list_.element_shape) {}

  const Tensor& at(int64_t index) {
    if (index < 0 || index >= list_.length()) refuse_index(list_, index);
    const Tensor& element = list_[index];
    if (!element) return zeros(index);
    if (!shape_.accepts(element.dims())) refuse_shape(shape_, element.dims());
    return element;
  }

  std::vector<Tensor> at(const Dims& indices) {
    std::vector<Tensor> elements;
    for (const int64_t index : indices) elements.push_back(at(index));
    return elements;
  }

  std::vector<Tensor> all() {
    std::vector<Tensor> elements;
    for (int64_t index = 0; index < list_.length(); ++index) elements.push_back(at(index));
    return elements;
  }

  Tensor stacked(const std::vector<Tensor>& elements) const {
    for (const Tensor& element : elements) {
      if (element.dims() != elements[0].dims()) refuse_shape(elements[0].dims(), element.dims());
    }
    return elements.empty() ? empty_scan({dtype_, shape_}) : stack(elements);
  }

  Tensor joined(const std::vector<Tensor>& elements, int64_t axis) const {
    if (!elements.empty()) return evaluate(op::kConcat, {{"axis", axis}}, elements).front();
    Dims dims = empty_scan({dtype_, with_open_axis(shape_, axis)}).dims();
    if (shape_.has_rank()) dims.erase(dims.begin());
    return {dtype_, dims};
  }

 private:
  const Tensor& zeros(int64_t index) {
    if (zeros_) return zeros_;
    Shape shape = shape_;
    for (int64_t i = 0; i < list_.length() && !shape.is_static(); ++i) {
      if (list_[i]) shape = refined(shape, list_[i].dims());
    }
    if (!shape.is_static()) fail("element {} of the list was never set, and its shape {} is not known", index, shape);
    return zeros_ = Tensor::zeros(dtype_, shape.static_dims());
  }

  const TensorList& list_;
  DType dtype_;
  Shape shape_;
  Tensor zeros_;
};

class ElementWriter {
 public:
  explicit ElementWriter(const Attributes& attrs) : grow_(attrs.flag("grow")), uniform_(attrs.flag("uniform")) {}

  // The list, once it is known to take elements of shape `dims`.
  TensorList admitting(TensorList list, const Dims& dims) const {
    if (!list.element_shape.accepts(dims)) refuse_shape(list.element_shape, dims);
    if (!uniform_ || list.element_shape.is_static()) return list;
    for (int64_t i = 0; i < list.length(); ++i) {
      if (list[i] && list[i].dims() != dims) refuse_shape(list[i].dims(), dims);
    }
    list.element_shape = dims;
    return list;
  }

  TensorList with(const TensorList& list, int64_t index, const Tensor& element) const {
    if (index < 0 || (index >= list.length() && !grow_)) refuse_index(list, index);
    return list.with(index, element);
  }

 private:
  bool grow_, uniform_;
};

// A kernel whose only output is `make(inputs)`.
template <class Make>
Kernel returning(const Signature& signature, Make make) {
  const Type& type = signature.outputs[0].type;
  return [make, is_allocated = type.is_static(), shape = type.shape](Inputs inputs, Outputs outputs) {
    Tensor result = make(inputs);
    if (!is_allocated) {
      *outputs[0] = std::move(result);
      return;
    }
    if (result.dims() != outputs[0]->dims()) refuse_shape(shape, result.dims());
    std::copy_n(result.bytes(), result.byte_size(), outputs[0]->mutable_bytes());
  };
}

// A kernel whose only output is the TensorList `make(inputs)`.
template <class Make>
Kernel returning_list(const Signature& signature, Make make) {
  return [make, dtype = signature.output_dtype()](Inputs inputs, Outputs outputs) {
    *outputs[0] = as_tensor(make(inputs), dtype);
  };
}

Tensor owned(const Tensor& tensor) { return tensor.owns_elements() ? tensor : tensor.copy(); }

// An index that may count from the end, as a position in [0, last].
int64_t position_in(const TensorList& list, int64_t index, int64_t last) {
  const int64_t position = index < 0 ? index + list.length() : index;
  if (position < 0 || position > last) refuse_index(list, index);
  return position;
}

std::vector<Tensor> slots_of(const TensorList& list) {
  std::vector<Tensor> slots;
  for (int64_t i = 0; i < list.length(); ++i) slots.push_back(list[i]);
  return slots;
}

TensorList reserve(Inputs in) {
  return TensorList(in[0]->item<int64_t>(), in.size() > 1 ? declared_shape(*in[1]) : Shape());
}

TensorList insert(Inputs in) {
  const TensorList& list = in[0]->list();
  const int64_t end = list.length(), position = in.size() > 2 ? position_in(list, in[2]->item<int64_t>(), end) : end;
  const Shape covering = generalize(list.element_shape, in[1]->dims());
  if (position == end) {
    TensorList result = list.with(end, *in[1]);
    result.element_shape = covering;
    return result;
  }
  std::vector<Tensor> slots = slots_of(list);
  slots.insert(slots.begin() + position, *in[1]);
  return TensorList(slots, covering);
}

TensorList erase(Inputs in) {
  const TensorList& list = in[0]->list();
  const int64_t last = list.length() - 1,
                position = position_in(list, in.size() > 1 ? in[1]->item<int64_t>() : -1, last);
  if (position == last) return list.resized(last);
  std::vector<Tensor> slots = slots_of(list);
  slots.erase(slots.begin() + position);
  return TensorList(slots, list.element_shape);
}

TensorList unstack(Inputs in) {
  const Tensor whole = owned(*in[0]);
  const TensorList empty(whole.dim(0), slice_type(whole.type()).shape);  // Checks the length before it is used.
  std::vector<Tensor> rows;
  for (int64_t i = 0; i < empty.length(); ++i) rows.push_back(whole.row(i));
  return TensorList(rows, empty.element_shape);
}

Kernel prepare_get(const Signature& signature) {
  return returning(signature, [strict = signature.attrs.flag("strict")](Inputs in) {
    const TensorList& list = in[0]->list();
    const auto index = in[1]->item<int64_t>();
    return Tensor(ElementReader(in, 2).at(strict ? index : position_in(list, index, list.length() - 1)));
  });
}

Kernel prepare_set(const Signature& signature) {
  return returning_list(signature, [writer = ElementWriter(signature.attrs)](Inputs in) {
    return writer.with(writer.admitting(in[0]->list(), in[2]->dims()), in[1]->item<int64_t>(), *in[2]);
  });
}

Kernel prepare_split(const Signature& signature) {
  return returning_list(signature, [axis = signature.attrs.integer("axis", 0)](Inputs in) {
    const Shape shape = with_open_axis(in[0]->dims(), axis);
    if (in[1]->size() == 0 && in[0]->dim(static_cast<int>(axis)) == 0) return TensorList(0, shape);
    return TensorList(evaluate(op::kSplit, {{"axis", axis}}, std::array{*in[0], *in[1]}), shape);
  });
}

Kernel prepare_stack(const Signature& signature) {
  return returning(signature, [](Inputs in) {
    ElementReader reader(in, 1);
    return reader.stacked(reader.all());
  });
}

Kernel prepare_concat(const Signature& signature) {
  return [axis = signature.attrs.integer("axis", 0)](Inputs in, Outputs out) {
    ElementReader reader(in, 1);
    const std::vector<Tensor> elements = reader.all();
    *out[0] = reader.joined(elements, axis);
    Dims lengths;
    for (const Tensor& element : elements) lengths.push_back(element.dim(static_cast<int>(axis)));
    *out[1] = Tensor::i64s(lengths);
  };
}

Kernel prepare_gather(const Signature& signature) {
  return returning(signature, [](Inputs in) {
    ElementReader reader(in, 2);
    return reader.stacked(reader.at(in[1]->to_vector<int64_t>()));
  });
}

Kernel prepare_scatter(const Signature& signature) {
  return returning_list(signature, [writer = ElementWriter(signature.attrs)](Inputs in) {
    const Tensor rows = owned(*in[2]);
    TensorList list = writer.admitting(in[0]->list(), Dims(rows.dims().begin() + 1, rows.dims().end()));
    for (int64_t i = 0; i < in[1]->size(); ++i) list = writer.with(list, in[1]->at<int64_t>(i), rows.row(i));
    return list;
  });
}

}  // namespace

constinit const OpDef op::kListReserve{
    .name = "ListReserve",
    .inputs = "length shape?",
    .attributes = "dtype",
    .infer = infer_reserve,
    .prepare = [](const Signature& signature) { return returning_list(signature, reserve); },
};

constinit const OpDef op::kListLength{
    .name = "ListLength",
    .inputs = "list",
    .infer = [](Inference& node) { node.add_output(DType::i64, Shape::scalar()); },
    .prepare = [](const Signature&) -> Kernel {
      return [](Inputs in, Outputs out) { *out[0]->mutable_data<int64_t>() = in[0]->list().length(); };
    },
};

constinit const OpDef op::kListGet{.name = "ListGet",
                                   .inputs = "list index shape?",
                                   .attributes = "strict",
                                   .infer = infer_get,
                                   .prepare = prepare_get};

constinit const OpDef op::kListSet{
    .name = "ListSet",
    .inputs = "list index element",
    .attributes = "grow uniform",
    .infer = infer_set,
    .prepare = prepare_set,
};

constinit const OpDef op::kListInsert{
    .name = "ListInsert",
    .inputs = "list element index?",
    .infer = infer_insert,
    .prepare = [](const Signature& signature) { return returning_list(signature, insert); },
};

constinit const OpDef op::kListErase{
    .name = "ListErase",
    .inputs = "list index?",
    .infer = infer_erase,
    .prepare = [](const Signature& signature) { return returning_list(signature, erase); },
};

constinit const OpDef op::kListUnstack{
    .name = "ListUnstack",
    .inputs = "x",
    .infer =
        [](Inference& node) {
          node.require_min_rank(0, 1);
          add_list(node, node.dtype(0), slice_type(node.input(0).type).shape);
        },
    .prepare = [](const Signature& signature) { return returning_list(signature, unstack); },
};

constinit const OpDef op::kListSplit{
    .name = "ListSplit", .inputs = "x sizes", .attributes = "axis", .infer = infer_split, .prepare = prepare_split};

constinit const OpDef op::kListStack{
    .name = "ListStack",
    .inputs = "list shape?",
    .infer = [](Inference& node) { node.add_output(node.dtype(0), with_leading(Dim::unknown(), shape_read(node, 1))); },
    .prepare = prepare_stack,
};

constinit const OpDef op::kListConcat{.name = "ListConcat",
                                      .inputs = "list shape?",
                                      .attributes = "axis",
                                      .infer = infer_concat,
                                      .prepare = prepare_concat};

constinit const OpDef op::kListGather{
    .name = "ListGather", .inputs = "list indices shape?", .infer = infer_gather, .prepare = prepare_gather};

constinit const OpDef op::kListScatter{
    .name = "ListScatter",
    .inputs = "list indices elements",
    .attributes = "grow uniform",
    .infer = infer_scatter,
    .prepare = prepare_scatter,
};

}  // namespace assay
