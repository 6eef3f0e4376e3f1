// Fourier transforms.

#include "formats/common/fourier.h"
#include "formats/openvino/layer_reader.h"

namespace assay::openvino {
namespace {

using composite::as_complex;
using composite::with_length;

Values fourier(LayerReader& in, bool is_real, bool is_inverse) {
  const Dims axes = in.constant_ints(1), sizes = in.has_input(2) ? in.constant_ints(2) : Dims(axes.size(), -1);
  return {composite::fourier(in.input(0), axes, sizes, is_real, is_inverse)};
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
