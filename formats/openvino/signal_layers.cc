// Fourier transforms.

#include <algorithm>

#include "core/ops/shape_rules.h"
#include "formats/openvino/layer_reader.h"

namespace assay::openvino {
namespace {

// Crops an axis, or pads it with zeros.
Expr with_length(Expr x, int64_t axis, Expr length) {
  Builder& b = x.builder();
  Dims is_end(2 * x->rank());
  is_end[x->rank() + axis] = 1;
  return x.apply(op::kPad, {(length - x.dim(axis)) * b.i64s(is_end), 0});
}

Expr as_complex(Expr real) { return with_length(real.unsqueeze({-1}), real->rank(), real.like(real.builder().i64(2))); }

// The whole spectrum of a real signal of this length, from its first half.
Expr mirrored_spectrum(Expr half, int64_t axis, Expr length) {
  Builder& b = half.builder();
  half = with_length(half, axis, length / 2 + 1);
  const Expr mirror =
      half.apply(op::kSlice, {((length - 1) / 2).reshape({1}), b.i64s({0}), b.i64s({axis}), b.i64s({-1})});
  return half.like(b.concat({half, mirror * b.constant(Tensor::i64s({1, -1}).cast(half->dtype()))}, axis));
}

Values fourier(LayerReader& in, bool is_real, bool is_inverse) {
  Expr x = in.input(0);
  if (is_real && !is_inverse) x = as_complex(x);
  const Dims axes = distinct_axes(in.constant_ints(1), std::max(x->rank() - 1, 0));
  const Dims sizes = in.has_input(2) ? in.constant_ints(2) : Dims(axes.size(), -1);
  if (axes.empty() || sizes.size() != axes.size()) fail("there must be at least one axis, and one size for each");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const bool is_halved = is_real && i + 1 == axes.size();
    if (is_halved && is_inverse) {
      x = mirrored_spectrum(x, axis, sizes[i] == -1 ? x.dim(axis) * 2 - 2 : in.expr(in.b.i64(sizes[i])));
    } else if (sizes[i] != -1) {
      x = with_length(x, axis, in.expr(in.b.i64(sizes[i])));
    }
    x = in.expr(composite::move_axis(in.b, x, axis, -2)).apply(op::kDft, {}, {{"inverse", is_inverse}});
    x = in.expr(composite::move_axis(in.b, x, -2, axis));
    if (is_halved && !is_inverse) x = with_length(x, axis, x.dim(axis) / 2 + 1);
  }
  return {is_real && is_inverse ? x.slice(-1, 0, 1).squeeze({-1}) : x};
}

// A window that is shorter than a frame lies in its middle.
Values import_stft(LayerReader& in) {
  const Expr signal = in.input(0), window = in.input(1);
  const Expr size = in.vector_input(2).reshape({}), step = in.vector_input(3).reshape({}), spare = size - window.dim(0);
  const Expr starts = size.like(0).apply(op::kRange, {signal.dim(-1) - size + 1, step});
  const Expr frames = signal.apply(op::kGather, {starts.unsqueeze({1}) + composite::iota(in.b, size)}, {{"axis", -1}}) *
                      window.apply(op::kPad, {composite::join_dims(in.b, {spare / 2, spare - spare / 2}), 0});
  const Expr spectrum = with_length(as_complex(frames).apply(op::kDft), signal->rank(), size / 2 + 1);
  return {in.flag("transpose_frames") ? composite::move_axis(in.b, spectrum, -2, -3) : spectrum};
}

}  // namespace

Mappings signal_layers() {
  return {
      {"DFT", [](LayerReader& in) { return fourier(in, /*is_real=*/false, /*is_inverse=*/false); }},
      {"IDFT", [](LayerReader& in) { return fourier(in, /*is_real=*/false, /*is_inverse=*/true); }},
      {"IRDFT", [](LayerReader& in) { return fourier(in, /*is_real=*/true, /*is_inverse=*/true); }},
      {"RDFT", [](LayerReader& in) { return fourier(in, /*is_real=*/true, /*is_inverse=*/false); }},
      {"STFT", import_stft},
  };
}

}  // namespace assay::openvino
