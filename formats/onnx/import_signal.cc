#include <algorithm>
#include <numbers>

#include "formats/onnx/lowering.h"

namespace assay::onnx {
namespace {

/// The sum of coefficients[k] * cos(2 pi k n / N).
Value* cosine_window(Call& call, std::initializer_list<double> coefficients) {
  const Expr size = call(call.b.as_scalar(call.input(0))).cast(DType::i64);
  const DType dtype = call.dtype("output_datatype", DType::f32), real = std::max(dtype, DType::f32);
  const Expr period = (call.flag("periodic", true) ? size : size - 1).cast(real);
  const Expr angles = call(iota(call.b, size)).cast(real) * (period.like(2 * std::numbers::pi) / period);
  Expr window = angles.like(*coefficients.begin());
  for (size_t k = 1; k < coefficients.size(); ++k)
    window = window + (angles * k).apply(op::kCos) * std::data(coefficients)[k];
  return window.cast(dtype);
}

Value* import_hann(Call& call) { return cosine_window(call, {0.5, -0.5}); }

Value* import_blackman(Call& call) { return cosine_window(call, {0.42, -0.5, 0.08}); }

Value* import_hamming(Call& call) {
  if (call.opset < 29) return cosine_window(call, {25.0 / 46, -21.0 / 46});
  return cosine_window(call, {call.real("alpha", 0.54F), -call.real("beta", 0.46F)});
}

/// Crops or pads with zeros the last two axes, of x[..., N, 1 or 2], to `length` complex numbers.
Expr as_complex(Expr x, Expr length) {
  Builder& b = x.builder();
  return x.apply(op::kPad, {join_dims(b, {b.i64s(Dims(2 * x->rank() - 2, 0)), length - x.dim(-2), -x.dim(-1) + 2}), 0});
}

Expr transform(Expr x, Expr length, bool one_sided) {
  const Expr spectrum = as_complex(x, length).apply(op::kDft);
  return one_sided ? gather(spectrum, iota(x.builder(), length / 2 + 1), -2) : spectrum;
}

/// The real signal whose spectrum starts with `half`; the rest mirrors it.
Expr inverse_of_half(Expr half, Expr length) {
  Builder& b = half.builder();
  const Expr bins = half.like(iota(b, length)), mirrored = length - bins;
  const Expr whole = gather(as_complex(half, length / 2 + 1), bins.apply(op::kMin, {mirrored}), -2);
  const Expr conjugate = whole * b.constant(Tensor::of({2}, std::vector{1.0, -1.0}, half->dtype()));
  return whole.where((bins <= mirrored).unsqueeze({1}), conjugate)
      .apply(op::kDft, {}, {{"inverse", true}})
      .slice(-1, 0, 1);
}

Value* dft_along(Call& call, Builder& b, int64_t axis) {
  const bool inverse = call.flag("inverse"), one_sided = call.flag("onesided");
  const Expr x(b, composite::move_axis(b, call.input(0), axis, -2));
  Expr length = inverse && one_sided ? (x.dim(-2) - 1) * 2 : x.dim(-2);
  if (call.has_input(1)) length = x.like(b.as_scalar(call.input(1))).cast(DType::i64);
  const Expr result = !inverse    ? transform(x, length, one_sided)
                      : one_sided ? inverse_of_half(x, length)
                                  : as_complex(x, length).apply(op::kDft, {}, {{"inverse", true}});
  return composite::move_axis(b, result, -2, axis);
}

/// An axis that is only known at run time chooses among the transforms along `last` and each axis before it.
Values dft_along_any(Call& call, Builder& b, Value* axis, int64_t last) {
  if (last == 0) return {dft_along(call, b, 0)};
  return b.branch(
      Expr(b, axis).equals(last), [&](Builder& inner) { return Values{dft_along(call, inner, last)}; },
      [&](Builder& inner) { return dft_along_any(call, inner, axis, last - 1); });
}

Value* import_dft(Call& call) {
  const int rank = call.input(0)->rank();
  if (rank < 2) fail("the input has too few axes");
  Value* given = call.has_input(2) ? call.input(2) : call.b.i64(call.integer("axis", call.opset < 20 ? 1 : -2));
  const Expr axis = wrap_negative(call(call.b.as_scalar(given)), rank);
  check((axis >= 0) & (axis < rank - 1), "the axis is out of range");
  return dft_along_any(call, call.b, axis, rank - 2)[0];
}

Value* import_stft(Call& call) {
  Builder& b = call.b;
  const auto count = [&](int position) { return call(b.as_scalar(call.input(position))).cast(DType::i64); };
  const Expr signal = call.input(0)->rank() == 2 ? call.input(0).unsqueeze({2}) : call.input(0);
  const Expr length = call.has_input(3) ? count(3) : call.has_input(2) ? call.input(2).dim(0) : signal.dim(1);
  const Expr starts = call(b.add(op::kRange, {b.i64(0), signal.dim(1) - length + 1, count(1)}));
  Expr frames = gather(signal, starts.unsqueeze({1}) + iota(b, length), 1);
  if (call.has_input(2)) frames = frames * call.input(2).unsqueeze({1});
  return transform(frames, length, call.flag("onesided", true));
}

/// Triangles whose corners are evenly spaced on the mel scale, which is linear in log(1 + hertz / 700).
Value* import_mel_weights(Call& call) {
  Builder& b = call.b;
  const auto number = [&](int position) { return call(b.as_scalar(call.input(position))).cast(DType::f64); };
  const auto range = [&](Expr count) { return call(iota(b, count)).cast(DType::f64); };
  const Expr corner_count = number(0) + 2, dft_length = number(1);
  const Expr low = (number(3) / 700).apply(op::kLog1p), high = (number(4) / 700).apply(op::kLog1p);
  const Expr hertz = (range(corner_count) * ((high - low) / corner_count) + low).apply(op::kExpm1) * 700;
  const Expr corners = ((dft_length + 1) * hertz / number(2)).apply(op::kFloor);

  const Expr left = corners.slice(0, 0, -2), peak = corners.slice(0, 1, -1), right = corners.slice(0, 2, INT64_MAX);
  const Expr bins = range(dft_length / 2 + 1).unsqueeze({1});
  const Expr slopes = ((bins - left) / (peak - left)).where(bins < peak, (right - bins) / (right - peak));
  const Expr weights = bins.like(1).where(bins.equals(peak), slopes.where((bins > left) & (bins < right), 0));
  return weights.cast(call.dtype("output_datatype", DType::f32));
}

constexpr Import kImports[] = {
    custom("BlackmanWindow", import_blackman),     custom("DFT", import_dft),
    custom("HammingWindow", import_hamming),       custom("HannWindow", import_hann),
    custom("MelWeightMatrix", import_mel_weights), custom("STFT", import_stft),
};

}  // namespace

constinit const ImportTable kSignalImports = kImports;

}  // namespace assay::onnx
