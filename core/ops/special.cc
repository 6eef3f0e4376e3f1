// Special functions, computed in double whatever the elements.
#include <algorithm>
#include <cmath>
#include <unsupported/Eigen/SpecialFunctions>

#include "core/ops/elementwise.h"

namespace assay {
namespace {

template <int kInputs, class Function>
constexpr OpDef special_op(std::string_view name, std::string_view inputs, Function /*function*/) {
  return elementwise_op(name, inputs, Trait::rounds, infer_float_map, [](const Signature& signature) {
    return with_float(signature.dtype(0), []<class T>() { return uniform_row<T, kInputs>(Function(), 100); });
  });
}

// The series behind Zeta and Polygamma takes a term for each integer between its offset and zero.
double series_offset(double offset) {
  constexpr double kLowest = -1e4;
  if (offset < kLowest && offset != std::floor(offset))
    fail("the argument {} is below the limit of {}", offset, kLowest);
  return offset;
}

// At a pole, Eigen tests whether the order is even as a 64-bit integer. Every double above this bound is even too.
double series_order(double order, double offset) { return offset <= 0 ? std::min(order, 0x1p62) : order; }

}  // namespace

constinit const OpDef op::kLgamma = special_op<1>("Lgamma", "x", [](double x) { return Eigen::numext::lgamma(x); });
constinit const OpDef op::kDigamma = special_op<1>("Digamma", "x", [](double x) { return Eigen::numext::digamma(x); });
constinit const OpDef op::kIgamma =
    special_op<2>("Igamma", "a x", [](double a, double x) { return Eigen::numext::igamma(a, x); });
constinit const OpDef op::kIgammac =
    special_op<2>("Igammac", "a x", [](double a, double x) { return Eigen::numext::igammac(a, x); });
constinit const OpDef op::kPolygamma = special_op<2>("Polygamma", "n x", [](double n, double x) {
  return Eigen::numext::polygamma(series_order(n, x), series_offset(x));
});
constinit const OpDef op::kZeta = special_op<2>(
    "Zeta", "x q", [](double x, double q) { return Eigen::numext::zeta(series_order(x, q), series_offset(q)); });
constinit const OpDef op::kBetainc =
    special_op<3>("Betainc", "a b x", [](double a, double b, double x) { return Eigen::numext::betainc(a, b, x); });

}  // namespace assay
