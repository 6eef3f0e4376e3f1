// One thread's rate on the products that networks spend their time in, for each instruction set.
// The rate of a convolution counts the operations of the direct method.

#include <benchmark/benchmark.h>

#include <random>

#include "core/kernels/convolution.h"
#include "core/kernels/instruction_set.h"
#include "core/kernels/winograd.h"
#include "core/parallel.h"
#include "core/tensor.h"

namespace assay {
namespace {

template <class T>
Tensor noise(const Dims& dims) {
  std::minstd_rand random(1);
  std::uniform_real_distribution<T> uniform(-1, 1);
  std::vector<T> values(element_count(dims));
  for (T& value : values) value = uniform(random);
  return Tensor::of(dims, values);
}

/// The first argument of every benchmark: the width of a vector in bits.
bool use_vectors_of(benchmark::State& state) {
  const InstructionSet set = state.range(0) == 512 ? InstructionSet::avx512 : InstructionSet::avx2;
  if (limit_instruction_set(set) == set) return true;
  state.SkipWithError("this processor lacks the instruction set");
  return false;
}

void repeat(benchmark::State& state, double multiplications, FunctionRef<void()> work) {
  const SerialScope serial;
  while (state.KeepRunning()) work();
  state.counters["FLOP"] = {2 * multiplications, benchmark::Counter::kIsIterationInvariantRate};
}

/// With `kWeightBytes`, that many bytes of weights take turns, so that each comes from memory as in a large model.
template <class T, size_t kWeightBytes = 0>
void matmul(benchmark::State& state) {
  if (!use_vectors_of(state)) return;
  const int64_t rows = state.range(1), depth = state.range(2), columns = state.range(3);
  const Tensor a = noise<T>({rows, depth}), b = noise<T>({depth, columns});
  Tensor c(dtype_of<T>(), {rows, columns});
  std::vector<PackedMatrix<T>> weights;
  while (weights.size() * b.byte_size() <= kWeightBytes) {
    weights.emplace_back(MatrixView{b.bytes(), depth, columns, columns});
  }
  size_t turn = 0;
  repeat(state, rows * depth * columns, [&] {
    multiply<T>({a.data<T>(), rows, depth}, weights[turn], c.mutable_data<T>(), columns);
    if (++turn == weights.size()) turn = 0;
  });
}

void pack(benchmark::State& state) {
  if (!use_vectors_of(state)) return;
  const int64_t size = state.range(1);
  const bool is_transposed = state.range(2) != 0;
  const Tensor b = noise<float>({size, size});
  const SerialScope serial;
  while (state.KeepRunning()) {
    const PackedMatrix<float> packed({b.bytes(), size, size, is_transposed ? 1 : size, is_transposed ? size : 1});
    benchmark::DoNotOptimize(packed.data());
  }
  state.SetBytesProcessed(state.iterations() * b.byte_size());
}

template <class Method>
void conv(benchmark::State& state) {
  if (!use_vectors_of(state)) return;
  const int64_t batch = state.range(1), size = state.range(2), channels = state.range(3), filters = state.range(4);
  const int64_t kernel = state.range(5), stride = state.range(6);
  const int64_t groups = std::is_same_v<Method, DepthwiseConv<float>> ? channels : 1;
  const Window window =
      resolve_window({{"strides", Dims(2, stride)}, {"pads", Dims(4, kernel / 2)}}, {size, size}, {kernel, kernel});
  const ConvShape shape{batch, channels, filters, groups, window};
  const Tensor x = noise<float>({batch, size, size, channels});
  const Tensor weights = noise<float>({filters, channels / groups, kernel, kernel});
  Tensor y(DType::f32, {batch, shape.output_pixels(), filters});
  const Method method(shape);
  const typename Method::Filters packed = method.pack(weights.bytes());
  repeat(state, batch * shape.output_pixels() * weights.size(),
         [&] { method.run(x.data<float>(), packed, y.mutable_data<float>(), {}); });
}

void add(const char* name, void (*function)(benchmark::State&), const std::vector<std::string>& labels,
         const std::vector<Dims>& cases) {
  benchmark::internal::Benchmark* family = benchmark::RegisterBenchmark(name, function);
  family->ArgNames(labels)->Unit(benchmark::kMicrosecond);
  for (const int64_t bits : {512, 256}) {
    for (Dims arguments : cases) {
      arguments.insert(arguments.begin(), bits);
      family->Args(arguments);
    }
  }
}

[[maybe_unused]] const bool kRegistered = [] {
  const std::vector<std::string> product = {"bits", "m", "k", "n"};
  const std::vector<std::string> window = {"bits", "batch", "size", "in", "out", "kernel", "stride"};
  add("matmul", matmul<float>, product,
      {{1024, 1024, 1024},
       {128, 768, 3072},
       {128, 3072, 768},
       {128, 64, 128},
       {3136, 64, 256},
       {3136, 144, 24},
       {12544, 16, 96},
       {256, 64, 10},
       {8, 128, 384},
       {1, 128, 384},
       {1, 32, 32}});
  add("matmul_streamed", matmul<float, size_t{256} << 20>, product,
      {{128, 768, 3072}, {49, 2048, 512}, {16, 768, 3072}, {1, 768, 3072}});
  add("matmul_f64", matmul<double>, product, {{128, 768, 3072}});
  add("pack", pack, {"bits", "size", "transposed"}, {{2048, 0}, {2048, 1}});
  const std::vector<Dims> three_by_three = {{1, 56, 64, 64, 3, 1},   {1, 28, 128, 128, 3, 1}, {1, 14, 256, 256, 3, 1},
                                            {4, 14, 256, 256, 3, 1}, {1, 7, 512, 512, 3, 1},  {4, 7, 512, 512, 3, 1}};
  add("conv_winograd", conv<WinogradConv>, window, three_by_three);
  add("conv_direct", conv<DirectConv<float>>, window, three_by_three);
  add("conv_strided", conv<DirectConv<float>>, window,
      {{1, 224, 3, 64, 7, 2}, {1, 224, 3, 32, 3, 2}, {1, 56, 64, 128, 3, 2}});
  add("conv_depthwise", conv<DepthwiseConv<float>>, window,
      {{1, 112, 96, 96, 3, 2},
       {1, 56, 144, 144, 3, 1},
       {1, 14, 384, 384, 3, 1},
       {1, 14, 672, 672, 5, 1},
       {1, 7, 960, 960, 3, 1}});
  return true;
}();

}  // namespace
}  // namespace assay
