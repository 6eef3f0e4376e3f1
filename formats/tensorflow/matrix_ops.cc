// Matrix products, linear algebra and diagonals.
#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

using composite::join_dims;

Expr product(Expr a, Value* b, bool transpose_a = false, bool transpose_b = false) {
  return a.apply(op::kMatMul, {b}, {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

// The core's MatMul would take vectors too.
Data matmul(const Call& c) {
  for (const Value* operand : c.values()) {
    if (!merge(operand->shape(), Shape::of_rank(2)))
      fail("the inputs must be matrices, but one is {}", operand->type());
  }
  return {product(c[0], c[1], c.attrs.flag("transpose_a"), c.attrs.flag("transpose_b"))};
}

Data batch_matmul(const Call& c) {
  const auto operand = [&](size_t i) { return c[i].cast(c.attrs.dtype("Tout", c[i]->dtype())); };
  return {product(operand(0), operand(1), c.attrs.flag("adj_x"), c.attrs.flag("adj_y"))};
}

Data einsum(const Call& c) { return {composite::einsum(c.b, c.attrs.text("equation"), c.values())}; }

Data cross(const Call& c) {
  const auto rotated = [&](size_t i, const Dims& order) {
    return c[i].apply(op::kGather, {c.b.i64s(order)}, {{"axis", -1}});
  };
  if (provably_different(c[0]->shape()[-1], 3)) fail("the vectors must have 3 elements, but are {}", c[0]->type());
  return {rotated(0, {1, 2, 0}) * rotated(1, {2, 0, 1}) - rotated(0, {2, 0, 1}) * rotated(1, {1, 2, 0})};
}

Expr adjoint_if_asked(const Call& c, Value* matrix) {
  return c.expr(c.attrs.flag("adjoint") ? composite::move_axis(c.b, matrix, -1, -2) : matrix);
}

Data inverse(const Call& c) { return {adjoint_if_asked(c, c[0]).apply(op::kInverse)}; }
Data solve(const Call& c) { return {adjoint_if_asked(c, c[0]).apply(op::kSolve, {c[1]})}; }

Data triangular_solve(const Call& c) {
  Value* zero = c.b.i64(0);
  Value* triangle = c.attrs.flag("lower", true) ? composite::keep_diagonals(c.b, c[0], nullptr, zero)
                                                : composite::keep_diagonals(c.b, c[0], zero, nullptr);
  // The batch axes broadcast.
  const auto stretched = [&](Expr x, Expr other) {
    return x.apply(op::kBroadcast, {join_dims(c.b, {other.shape().slice(0, 0, -2), 1, 1})});
  };
  return {stretched(adjoint_if_asked(c, triangle), c[1]).apply(op::kSolve, {stretched(c[1], c[0])})};
}

// In f64, whose range holds the determinants that are too large for their own type.
Data log_determinant(const Call& c) {
  const Expr determinant = c[0].cast(DType::f64).apply(op::kDeterminant);
  return {determinant.apply(op::kSign).cast(c[0]->dtype()),
          determinant.apply(op::kAbs).apply(op::kLog).cast(c[0]->dtype())};
}

Data svd(const Call& c) {
  const Node* node = c.b.add_node(op::kSvd, {c[0]}, {{"full", c.attrs.flag("full_matrices")}});
  return c.attrs.flag("compute_uv", true) ? as_data(node->outputs()) : Data{node->output(), Datum(), Datum()};
}

// A negative count keeps the whole triangle.
Data band_part(const Call& c) {
  const auto width = [&](size_t i, int64_t axis) { return c[i].cast(DType::i64).where(c[i] >= 0, c[0].dim(axis)); };
  return {composite::keep_diagonals(c.b, c[0], -width(1, -2), width(2, -1))};
}

// Which diagonal: 0 is the main one, and those above it are positive.
int64_t diagonal_offset(const Call& c, size_t i) {
  if (i >= c.size()) return 0;
  const Dims range = c.known_ints(i);
  if (range.empty() || range.size() > 2 || range.front() != range.back())
    fail("only one diagonal at a time is supported");
  if (range[0] < -INT32_MAX || range[0] > INT32_MAX) fail("there is no diagonal {}", range[0]);
  return range[0];
}

// `others`, with `diagonal` on the diagonal `offset` of its [rows, columns] matrices.
Expr with_diagonal(const Call& c, Expr diagonal, int64_t offset, Expr rows, Expr columns, Expr others) {
  const Expr row = c.expr(composite::iota(c.b, rows)).unsqueeze({1}), column = c.expr(composite::iota(c.b, columns));
  const Expr is_on = (column - row).equals(offset);
  const Expr positions = row.apply(op::kMin, {column}).where(is_on, 0);
  return diagonal.apply(op::kGather, {positions}, {{"axis", -1}}).where(is_on, others);
}

// The later forms are (diagonal, k, rows, columns, padding), where a length of -1 means as small as it can be.
Data matrix_diag(const Call& c) {
  const int64_t offset = diagonal_offset(c, 1);
  const Expr length = c[0].dim(-1);
  Expr rows = length + std::max<int64_t>(-offset, 0), columns = length + std::max<int64_t>(offset, 0);
  const int64_t given_rows = c.size() > 1 ? c.known_int(2) : -1, given_columns = c.size() > 1 ? c.known_int(3) : -1;
  if (given_rows < 0 && given_columns < 0) rows = columns = rows.apply(op::kMax, {columns});
  if (given_rows >= 0) rows = c.expr(c.b.i64(given_rows));
  if (given_columns >= 0) columns = c.expr(c.b.i64(given_columns));
  return {with_diagonal(c, c[0], offset, rows, columns, c.size() > 1 ? c[4] : c[0].like(0))};
}

Data matrix_set_diag(const Call& c) {
  return {with_diagonal(c, c[1], diagonal_offset(c, 2), c[0].dim(-2), c[0].dim(-1), c[0])};
}

Expr diagonal_of(const Call& c, Expr x, int64_t offset) {
  const int64_t first_row = std::max<int64_t>(-offset, 0), first_column = std::max<int64_t>(offset, 0);
  const Expr rows = x.dim(-2), columns = x.dim(-1),
             length = (rows - first_row).apply(op::kMin, {columns - first_column});
  const Expr steps = c.expr(composite::iota(c.b, length));
  const Expr flat = x.reshape_to(join_dims(c.b, {x.shape().slice(0, 0, -2), rows * columns}));
  return flat.apply(op::kGather, {(steps + first_row) * columns + steps + first_column}, {{"axis", -1}});
}

Data matrix_diag_part(const Call& c) { return {diagonal_of(c, c[0], diagonal_offset(c, 1))}; }

// These two treat a tensor of rank 2k as a matrix whose rows and columns each have k axes.
Data diag(const Call& c) {
  const Expr flat = c[0].reshape({-1}), length = flat.dim(0);
  return {
      with_diagonal(c, flat, 0, length, length, flat.like(0)).reshape_to(join_dims(c.b, {c[0].shape(), c[0].shape()}))};
}

Data diag_part(const Call& c) {
  const int half = c[0]->rank() / 2;
  if (half == 0 || c[0]->rank() % 2 != 0) fail("the input must have an even rank, but is {}", c[0]->type());
  return {diagonal_of(c, c.expr(composite::flatten(c.b, c[0], half)), 0).reshape_to(c[0].shape().slice(0, 0, half))};
}

constexpr std::string_view kBatchMatMul = "adj_x adj_y grad_x grad_y";

constexpr Mapping kOps[] = {
    {"MatMul", 2, matmul, "transpose_a transpose_b grad_a grad_b"},
    {"BatchMatMul", 2, batch_matmul, kBatchMatMul},
    {"BatchMatMulV2", 2, batch_matmul, kBatchMatMul},
    {"BatchMatMulV3", 2, batch_matmul, kBatchMatMul},
    {"Einsum", kAnyCount, einsum, "equation"},
    {"Cross", 2, cross},

    {"MatrixDeterminant", 1, direct<op::kDeterminant>},
    {"LogMatrixDeterminant", 1, log_determinant, "", "sign log_abs_determinant"},
    {"MatrixInverse", 1, inverse, "adjoint"},
    {"Cholesky", 1, direct<op::kCholesky>},
    {"MatrixSolve", 2, solve, "adjoint"},
    {"MatrixTriangularSolve", 2, triangular_solve, "lower adjoint"},
    {"Svd", 1, svd, "compute_uv full_matrices", "s u v"},

    {"MatrixBandPart", 3, band_part},
    {"MatrixDiag", 1, matrix_diag},
    {"MatrixDiagV2", 5, matrix_diag},
    {"MatrixDiagV3", 5, matrix_diag, "align"},
    {"MatrixDiagPart", 1, matrix_diag_part},
    {"MatrixDiagPartV2", 3, matrix_diag_part},
    {"MatrixDiagPartV3", 3, matrix_diag_part, "align"},
    {"MatrixSetDiag", 2, matrix_set_diag},
    {"MatrixSetDiagV2", 3, matrix_set_diag},
    {"MatrixSetDiagV3", 3, matrix_set_diag, "align"},
    {"Diag", 1, diag},
    {"DiagPart", 1, diag_part},
};

}  // namespace

std::span<const Mapping> matrix_ops() { return kOps; }

}  // namespace assay::tf
