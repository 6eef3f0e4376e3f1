// Determinant, Inverse, Cholesky and Solve.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <limits>

#include "core/ops/matrices.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

using Matrix = Eigen::MatrixXd;
using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Matrix read(const double* data, int64_t rows, int64_t columns) {
  return Eigen::Map<const RowMajor>(data, rows, columns);
}
void write(const Matrix& matrix, double* data) { Eigen::Map<RowMajor>(data, matrix.rows(), matrix.cols()) = matrix; }

Dim side_of(const Inference& node) {
  node.require_min_rank(0, 2);
  const std::optional<Dim> side = merge(node.shape(0)[-2], node.shape(0)[-1]);
  if (!side) fail("{} must hold square matrices", node.describe(0));
  return *side;
}

void infer_determinant(Inference& node) {
  side_of(node);
  node.add_output(node.dtype(0), stack_shape(node, {}));
}

void infer_square(Inference& node) {
  node.add_output(node.dtype(0), stack_shape(node, {side_of(node), side_of(node)}));
}

void infer_solve(Inference& node) {
  node.require_min_rank(1, 2);
  const std::optional<Shape> shape = merge(stack_shape(node, {side_of(node), node.shape(1)[-1]}), node.shape(1));
  if (!shape) fail("{} does not fit {}", node.describe(1), node.describe(0));
  node.add_output(node.common_dtype({0, 1}), *shape);
}

Matrix solve(const Matrix& a, const Matrix& b) {
  const Eigen::PartialPivLU<Matrix> factors(a);
  if ((factors.matrixLU().diagonal().array() == 0).any()) fail("the matrix is not invertible");
  return factors.solve(b);
}

Kernel prepare_determinant(const Signature& signature) {
  return for_each_matrix(signature, [n = signature.dims(0).back()](MatrixInputs in, MatrixOutputs out) {
    *out[0] = n == 0 ? 1 : Eigen::PartialPivLU<Matrix>(read(in[0], n, n)).determinant();
  });
}

Kernel prepare_inverse(const Signature& signature) {
  return for_each_matrix(signature, [n = signature.dims(0).back()](MatrixInputs in, MatrixOutputs out) {
    write(solve(read(in[0], n, n), Matrix::Identity(n, n)), out[0]);
  });
}

Kernel prepare_solve(const Signature& signature) {
  const int64_t n = signature.dims(0).back(), k = signature.dims(1).back();
  return for_each_matrix(signature, [n, k](MatrixInputs in, MatrixOutputs out) {
    write(solve(read(in[0], n, n), read(in[1], n, k)), out[0]);
  });
}

// A matrix that is not positive definite gives a triangle of NaN, as in TensorFlow.
Kernel prepare_cholesky(const Signature& signature) {
  return for_each_matrix(signature, [n = signature.dims(0).back()](MatrixInputs in, MatrixOutputs out) {
    const Eigen::LLT<Matrix> factors(read(in[0], n, n));
    Matrix lower = factors.matrixLLT();
    if (factors.info() != Eigen::Success) lower.fill(std::numeric_limits<double>::quiet_NaN());
    write(lower.triangularView<Eigen::Lower>(), out[0]);
  });
}

}  // namespace

constinit const OpDef op::kDeterminant{.name = "Determinant",
                                       .inputs = "x",
                                       .traits = Trait::rounds,
                                       .infer = infer_determinant,
                                       .prepare = prepare_determinant};
constinit const OpDef op::kInverse{
    .name = "Inverse", .inputs = "x", .traits = Trait::rounds, .infer = infer_square, .prepare = prepare_inverse};
constinit const OpDef op::kCholesky{
    .name = "Cholesky", .inputs = "x", .traits = Trait::rounds, .infer = infer_square, .prepare = prepare_cholesky};
constinit const OpDef op::kSolve{
    .name = "Solve", .inputs = "a b", .traits = Trait::rounds, .infer = infer_solve, .prepare = prepare_solve};

}  // namespace assay
