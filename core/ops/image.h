#pragma once

#include "core/ops/strided_copy.h"
#include "core/parallel.h"
#include "core/signature.h"

/// The two layouts that Conv and the pools take. Their kernels know only the one with the channels last.
namespace assay {

/// The axes of x[N, C, ...] or x[N, ..., C], by role.
template <class Length>
struct Image {
  Image(Length batch, Length channels, std::vector<Length> spatial)
      : batch(batch), channels(channels), spatial(std::move(spatial)) {}
  Image(const std::vector<Length>& dims, bool channels_last)
      : batch(dims[0]),
        channels(channels_last ? dims.back() : dims[1]),
        spatial(dims.begin() + (channels_last ? 1 : 2), dims.end() - (channels_last ? 1 : 0)) {}

  std::vector<Length> dims(bool channels_last) const {
    std::vector<Length> all = spatial;
    all.insert(channels_last ? all.end() : all.begin(), channels);
    all.insert(all.begin(), batch);
    return all;
  }

  Length batch;
  Length channels;
  std::vector<Length> spatial;
};

/// A kernel from `run(x, y, inputs)`, with transposes around it unless the node has `channels_last`.
template <class T, class Run>
Kernel in_node_layout(const Signature& signature, Run run) {
  if (signature.attrs.flag("channels_last")) {
    return [run](Inputs in, Outputs out) { run(in[0]->data<T>(), out[0]->mutable_data<T>(), in); };
  }
  const auto transposer = [](const Dims& dims, bool to_last) {
    const Image<int64_t> image(dims, false);
    const int64_t pixels = element_count(image.spatial);
    const Dims box = {image.batch, pixels, image.channels};
    const Placement first{{pixels * image.channels, 1, pixels}}, last{strides_of(box)};
    return StridedCopy(dtype_of<T>(), box, to_last ? first : last, to_last ? last : first);
  };
  return [run, before = transposer(signature.dims(0), true), after = transposer(signature.output_dims(), false)](
             Inputs in, Outputs out) {
    const Scratch x(in[0]->byte_size()), y(out[0]->byte_size());
    before(in[0]->bytes(), x.as<std::byte>());
    run(x.as<T>(), y.as<T>(), in);
    after(y.as<std::byte>(), out[0]->mutable_bytes());
  };
}

}  // namespace assay
