// Svd and Dft.
#include <Eigen/SVD>
#include <algorithm>
#include <complex>
#include <limits>
#include <unsupported/Eigen/FFT>

#include "core/ops/matrices.h"
#include "core/ops/ops.h"

namespace assay {
namespace {

void infer_svd(Inference& node) {
  node.require_min_rank(0, 2);
  const Dim m = node.shape(0)[-2], n = node.shape(0)[-1];
  const Dim fewer = (n - m).is_non_negative() ? m : (m - n).is_non_negative() ? n : Dim::unknown();
  const bool full = node.attrs.flag("full");
  node.add_output(node.dtype(0), stack_shape(node, {fewer}));
  node.add_output(node.dtype(0), stack_shape(node, {m, full ? m : fewer}));
  node.add_output(node.dtype(0), stack_shape(node, {n, full ? n : fewer}));
}

void decompose(const double* x, int64_t m, int64_t n, bool full, MatrixOutputs out) {
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const int64_t fewer = std::min(m, n);
  Eigen::Map<Matrix> s(out[0], fewer, 1), u(out[1], m, full ? m : fewer), v(out[2], n, full ? n : fewer);
  if (fewer == 0) {
    u.setIdentity();
    v.setIdentity();
    return;
  }
  const Eigen::JacobiSVD<Matrix> svd(
      Eigen::Map<const Matrix>(x, m, n),
      full ? Eigen::ComputeFullU | Eigen::ComputeFullV : Eigen::ComputeThinU | Eigen::ComputeThinV);
  if (svd.info() != Eigen::Success) {
    for (auto* part : {&s, &u, &v}) part->fill(std::numeric_limits<double>::quiet_NaN());
    return;
  }
  s = svd.singularValues();
  u = svd.matrixU();
  v = svd.matrixV();
}

Kernel prepare_svd(const Signature& signature) {
  const int64_t m = signature.shape(0)[-2].value(), n = signature.shape(0)[-1].value();
  return for_each_matrix(signature, [m, n, full = signature.attrs.flag("full")](MatrixInputs in, MatrixOutputs out) {
    decompose(in[0], m, n, full, out);
  });
}

void infer_dft(Inference& node) {
  node.require_min_rank(0, 2);
  if (provably_different(node.shape(0)[-1], 2)) fail("{} must have a last axis of length 2", node.describe(0));
  node.add_output(node.dtype(0), stack_shape(node, {node.shape(0)[-2], 2}));
}

// The inverse divides by the length.
Kernel prepare_dft(const Signature& signature) {
  const int64_t length = signature.shape(0)[-2].value();
  return for_each_matrix(signature,
                         [length, inverse = signature.attrs.flag("inverse")](MatrixInputs in, MatrixOutputs out) {
                           thread_local Eigen::FFT<double> transform;  // It keeps the twiddle factors of each length.
                           const auto* from = reinterpret_cast<const std::complex<double>*>(in[0]);
                           auto* to = reinterpret_cast<std::complex<double>*>(out[0]);
                           if (length == 1) {
                             *to = *from;  // Eigen's plan for this length has no stages.
                           } else if (inverse) {
                             transform.inv(to, from, length);
                           } else {
                             transform.fwd(to, from, length);
                           }
                         });
}

}  // namespace

constinit const OpDef op::kSvd{.name = "Svd",
                               .inputs = "x",
                               .attributes = "full",
                               .traits = Trait::rounds,
                               .infer = infer_svd,
                               .prepare = prepare_svd};
constinit const OpDef op::kDft{.name = "Dft",
                               .inputs = "x",
                               .attributes = "inverse",
                               .traits = Trait::rounds,
                               .infer = infer_dft,
                               .prepare = prepare_dft};

}  // namespace assay
