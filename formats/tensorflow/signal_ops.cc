// Fourier transforms, and the ops that make complex numbers and take them apart.
#include "formats/common/fourier.h"
#include "formats/tensorflow/op_table.h"

namespace assay::tf {
namespace {

Data complex_result(const Call& c, Value* pairs) {
  Datum result(c.node);
  result.complex = {pairs, &c.b.graph()};
  return {result};
}

Expr complex_input(const Call& c) {
  const Datum::Complex& input = c.datum(0).complex;
  if (input.pairs == nullptr) fail("input 0 must come from a Fourier transform or from Complex");
  if (input.graph != &c.b.graph()) fail("complex numbers cannot enter or leave a loop or a branch");
  return c.expr(input.pairs);
}

Expr part(const Call& c, int64_t which) {
  return complex_input(c).apply(op::kGather, {c.b.i64(which)}, {{"axis", -1}});
}

Data join_parts(const Call& c) {
  const Expr real = c[0].apply(op::kBroadcast, {c[1].shape()}), imaginary = c[1].apply(op::kBroadcast, {c[0].shape()});
  return complex_result(c, c.b.concat({real.unsqueeze({-1}), imaginary.unsqueeze({-1})}, -1));
}

Data magnitude(const Call& c) { return {composite::reduce_l2(c.b, complex_input(c), c.b.i64s({-1}), false)}; }

// Over the last axes. The forms for real signals have their lengths as an input.
template <int kAxes, bool kIsInverse>
Data transform(const Call& c) {
  const bool is_real = c.size() > 1;
  const Expr result =
      composite::fourier(is_real && !kIsInverse ? c[0] : complex_input(c), composite::axis_range(-kAxes, 0),
                         is_real ? c.known_ints(1) : Dims(kAxes, -1), is_real, kIsInverse);
  return is_real && kIsInverse ? Data{result} : complex_result(c, result);
}

constexpr Mapping kOps[] = {
    {"Complex", 2, join_parts},
    {"Real", 1, [](const Call& c) -> Data { return {part(c, 0)}; }},
    {"Imag", 1, [](const Call& c) -> Data { return {part(c, 1)}; }},
    {"Angle", 1, [](const Call& c) -> Data { return {part(c, 1).apply(op::kAtan2, {part(c, 0)})}; }},
    {"ComplexAbs", 1, magnitude},
    {"FFT", 1, transform<1, false>},
    {"FFT2D", 1, transform<2, false>},
    {"IFFT", 1, transform<1, true>},
    {"IFFT2D", 1, transform<2, true>},
    {"RFFT", 2, transform<1, false>},
    {"RFFT2D", 2, transform<2, false>},
    {"IRFFT", 2, transform<1, true>},
    {"IRFFT2D", 2, transform<2, true>},
};

}  // namespace

std::span<const Mapping> signal_ops() { return kOps; }

}  // namespace assay::tf
