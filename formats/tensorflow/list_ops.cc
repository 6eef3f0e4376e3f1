// TensorArray and TensorList. An array's flow, which in TensorFlow only orders its ops, is here the list itself.
#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

// `operands`, and after them a `shape` input if there is anything to say.
Values with_shape(const Call& c, Values operands, const Shape& shape) {
  if (!shape.has_rank()) return operands;
  Dims lengths;
  for (const Dim dim : shape.dims()) lengths.push_back(dim.is_known() ? dim.value() : -1);
  operands.push_back(c.b.i64s(lengths));
  return operands;
}

Expr length_of(const Call& c, Value* list) { return c.add(op::kListLength, {list}); }

// The list, after checking the element type that the node declares for it.
Expr list_at(const Call& c, size_t i) {
  const Expr list = c[i];
  const DType declared = c.attrs.dtype(c.attrs.has("dtype") ? "dtype" : "element_dtype", list->dtype());
  if (declared != list->dtype()) fail("the op is for elements of type {}, but is given {}", declared, list->type());
  return list;
}

const Attrs& array_attrs(const Call& c) {
  if (!c.datum(0).is_from("TensorArrayV3")) fail("input 0 must be the handle of a TensorArray");
  return c.datum(0).definition->attrs;
}

Attributes write_rules(const Call& c) {
  return {{"grow", array_attrs(c).flag("dynamic_size")}, {"uniform", array_attrs(c).flag("identical_element_shapes")}};
}

Data array_create(const Call& c) {
  const Values operands = with_shape(c, {c[0]}, c.attrs.shape("element_shape"));
  return {Datum(c.node), c.add(op::kListReserve, operands, {{"dtype", c.attrs.dtype("dtype")}})};
}

Data array_read(const Call& c) { return {c.add(op::kListGet, {list_at(c, 2), c[1]}, {{"strict", true}})}; }
Data array_write(const Call& c) { return {c.add(op::kListSet, {c[3], c[1], c[2]}, write_rules(c))}; }
Data array_scatter(const Call& c) { return {c.add(op::kListScatter, {c[3], c[1], c[2]}, write_rules(c))}; }
Data array_size(const Call& c) { return {length_of(c, c[1]).cast(DType::i32)}; }

Data array_gather(const Call& c) {
  return {c.add(op::kListGather, with_shape(c, {list_at(c, 2), c[1]}, c.attrs.shape("element_shape")))};
}

Data array_concat(const Call& c) {
  Shape shape = c.attrs.shape("element_shape_except0");
  if (shape.has_rank()) shape.dims().insert(shape.dims().begin(), Dim::unknown());
  return as_data(c.b.add_node(op::kListConcat, with_shape(c, {list_at(c, 1)}, shape))->outputs());
}

Data array_split(const Call& c) {
  const Expr size = length_of(c, c[3]), parts = c[2].dim(0);
  add_check(c, array_attrs(c).flag("dynamic_size") ? size <= parts : size.equals(parts),
            "the number of lengths must be the size of the TensorArray");
  return {c.add(op::kListSplit, {c[1], c[2]})};
}

Expr reserve(const Call& c, Value* length, Value* shape) {
  return c.add(op::kListReserve, {length, shape}, {{"dtype", c.attrs.dtype("element_dtype")}});
}

Data list_empty(const Call& c) { return {reserve(c, c.b.i64(0), c[0])}; }
Data list_reserve(const Call& c) { return {reserve(c, c[1], c[0])}; }
Data list_from_tensor(const Call& c) { return {c.add(op::kListUnstack, {list_at(c, 0)})}; }
Data list_length(const Call& c) { return {length_of(c, c[0]).cast(DType::i32)}; }
Data list_get(const Call& c) { return {c.add(op::kListGet, {list_at(c, 0), c[1], c[2]}, {{"strict", true}})}; }
Data list_push(const Call& c) { return {c.add(op::kListInsert, {list_at(c, 0), c[1]})}; }
Data list_gather(const Call& c) { return {c.add(op::kListGather, {list_at(c, 0), c[1], c[2]})}; }
Data list_split(const Call& c) { return {c.add(op::kListSplit, {list_at(c, 0), c[2]})}; }

Data list_set(const Call& c) {
  return {c.add(op::kListSet, {list_at(c, 0), c[1], c[2]}, {{"grow", c.attrs.flag("resize_if_index_out_of_bounds")}})};
}

Data list_pop(const Call& c) {
  return {c.add(op::kListErase, {c[0]}), c.add(op::kListGet, {list_at(c, 0), c.b.i64(-1), c[1]})};
}

Data list_stack(const Call& c) {
  const Expr stacked = c.add(op::kListStack, {list_at(c, 0), c[1]});
  if (const int64_t count = c.attrs.integer("num_elements", -1); count != -1) {
    add_check(c, stacked.dim(0).equals(c.b.i64(count)), fmt::format("the list must have {} elements", count));
  }
  return {stacked};
}

// The declared shape serves only an empty list, and TensorFlow does not hold the elements to its first length.
Data list_concat(const Call& c) {
  Values operands = {list_at(c, 0)};
  if (c.size() == 1) {
    Shape shape = c.attrs.shape("element_shape");
    if (!shape.dims().empty()) shape.dims()[0] = Dim::unknown();
    operands = with_shape(c, operands, shape);
  } else if (c[1]->shape().has_rank(1)) {
    operands.push_back(composite::join_dims(c.b, {-1, c[1].slice(0, 1, INT64_MAX)}));
  }
  return as_data(c.b.add_node(op::kListConcat, operands)->outputs());
}

// A length of -1, or none, means just enough for the indices.
Data list_scatter(const Call& c) {
  const Expr length = c.size() > 3 ? c[3].apply(op::kMax, {0}) : c.expr(c.b.i64(0));
  return {c.add(op::kListScatter, {reserve(c, length, c[2]), c[1], c[0]}, {{"grow", true}})};
}

Data list_scatter_into(const Call& c) {
  return {c.add(op::kListScatter, {list_at(c, 0), c[2], c[1]}, {{"grow", true}})};
}

constexpr std::string_view kList = "element_dtype shape_type";

constexpr Mapping kOps[] = {
    {"TensorArrayV3", 1, array_create,
     "dtype element_shape dynamic_size clear_after_read identical_element_shapes tensor_array_name", "handle flow"},
    {"TensorArrayReadV3", 3, array_read, "dtype"},
    {"TensorArrayWriteV3", 4, array_write},
    {"TensorArrayGatherV3", 3, array_gather, "dtype element_shape"},
    {"TensorArrayScatterV3", 4, array_scatter},
    {"TensorArrayConcatV3", 2, array_concat, "dtype element_shape_except0", "value lengths"},
    {"TensorArraySplitV3", 4, array_split},
    {"TensorArraySizeV3", 2, array_size},
    {"TensorArrayCloseV3", 1, [](const Call&) { return Data(); }},

    {"EmptyTensorList", 2, list_empty, kList},
    {"TensorListReserve", 2, list_reserve, kList},
    {"TensorListFromTensor", 2, list_from_tensor, kList},
    {"TensorListLength", 1, list_length},
    {"TensorListGetItem", 3, list_get, kList},
    {"TensorListSetItem", 3, list_set, "element_dtype resize_if_index_out_of_bounds"},
    {"TensorListPushBack", 2, list_push, kList},
    {"TensorListPopBack", 2, list_pop, kList, "output_handle tensor"},
    {"TensorListStack", 2, list_stack, "element_dtype num_elements"},
    {"TensorListConcat", 1, list_concat, "element_dtype element_shape", "tensor lengths"},
    {"TensorListConcatV2", 3, list_concat, kList, "tensor lengths"},
    {"TensorListSplit", 3, list_split, kList},
    {"TensorListGather", 3, list_gather, kList},
    {"TensorListScatter", 3, list_scatter, kList},
    {"TensorListScatterV2", 4, list_scatter, kList},
    {"TensorListScatterIntoExistingList", 3, list_scatter_into, kList},
};

}  // namespace

std::span<const Mapping> list_ops() { return kOps; }

}  // namespace assay::tf
