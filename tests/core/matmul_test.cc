#include <algorithm>

#include "core/kernels/activation.h"
#include "core/kernels/gemm.h"
#include "core/parallel.h"
#include "tests/core/every_target.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

/// Of matrices, in double.
Tensor naive_product(const Tensor& a, const Tensor& b) {
  const int64_t rows = a.dim(0), depth = a.dim(1), columns = b.dim(1);
  const Tensor left = a.cast(DType::f64), right = b.cast(DType::f64);
  Tensor product = Tensor::zeros(DType::f64, {rows, columns});
  const double *x = left.data<double>(), *y = right.data<double>();
  double* sums = product.mutable_data<double>();
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0; k < depth; ++k) sums[i] += x[i / columns * depth + k] * y[k * columns + i % columns];
  }
  return product;
}

Tensor transposed(const Tensor& matrix) { return compute(op::kTranspose, {matrix}, {{"perm", Dims{1, 0}}}); }

Tensor with_packed_weights(const std::vector<Tensor>& inputs, const Attributes& attrs = {}) {
  WeightCache cache;
  return evaluate(op::kMatMul, attrs, inputs, &cache, operands(1))[0];
}

TEST(MatMul, MatchesNaiveLoopsInEveryForm) {
  const Dims sizes[] = {{1, 1, 1},   {1, 70, 10},  {2, 3, 130},  {3, 400, 24}, {4, 16, 32}, {5, 17, 40}, {6, 33, 64},
                        {7, 800, 9}, {8, 20, 100}, {13, 9, 112}, {200, 5, 17}, {50, 9, 1},  {3, 0, 5},   {0, 4, 5}};
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Dims& size : sizes) {
      SCOPED_TRACE(to_string(size));
      const Tensor a = random_tensor({size[0], size[1]}, 1, dtype), b = random_tensor({size[1], size[2]}, 2, dtype);
      const Tensor want = naive_product(a, b);
      for_every_target([&] {
        const Tensor got = compute(op::kMatMul, {a, b});
        EXPECT_TRUE(is_close(got, want, 0, dtype == DType::f32 ? 3e-5 : 1e-13));
        EXPECT_TRUE(is_identical(with_packed_weights({a, b}), got));
        EXPECT_TRUE(is_identical(with_packed_weights({a, transposed(b)}, {{"transpose_b", true}}), got));
        EXPECT_TRUE(is_identical(compute(op::kMatMul, {transposed(a), b}, {{"transpose_a", true}}), got));
      });
    }
  }
}

TEST(MatMul, BitsDependOnNeitherRowsNorColumnsNorThreads) {
  const Tensor a = random_tensor({211, 900}, 1), b = random_tensor({900, 150}, 2);
  for_every_target([&] {
    set_thread_count(1);
    const Tensor whole = compute(op::kMatMul, {a, b});
    set_thread_count(3);
    EXPECT_TRUE(is_identical(with_packed_weights({a, b}), whole));
    set_thread_count(0);
    for (const int64_t rows : {1, 5, 49}) {
      EXPECT_TRUE(is_identical(compute(op::kMatMul, {a.rows(100, 100 + rows), b}), whole.rows(100, 100 + rows)));
    }
    const Tensor some_columns = compute(op::kMatMul, {a, transposed(b).rows(7, 20)}, {{"transpose_b", true}});
    EXPECT_TRUE(is_identical(transposed(some_columns), transposed(whole).rows(7, 20)));
  });
}

TEST(MatMul, BroadcastsBatchesAndPromotesVectors) {
  const Tensor a = random_tensor({2, 1, 3, 4}, 1), b = random_tensor({5, 4, 6}, 2), vector = random_tensor({4}, 3);
  for (const Tensor& got : {compute(op::kMatMul, {a, b}), with_packed_weights({a, b})}) {
    ASSERT_EQ(got.dims(), (Dims{2, 5, 3, 6}));
    for (int i = 0; i < 10; ++i) {
      EXPECT_TRUE(is_close(got.row(i / 5).row(i % 5), naive_product(a.row(i / 5).row(0), b.row(i % 5))));
    }
  }
  EXPECT_TRUE(is_close(compute(op::kMatMul, {a, vector}),
                       naive_product(a.reshaped({6, 4}), vector.reshaped({4, 1})).reshaped({2, 1, 3})));
  EXPECT_TRUE(
      is_close(compute(op::kMatMul, {vector, b}).row(2), naive_product(vector.reshaped({1, 4}), b.row(2)).row(0)));
  EXPECT_EQ(compute(op::kMatMul, {vector, vector}).rank(), 0);
  EXPECT_NE(error_of([&] { compute(op::kMatMul, {a, a}); }).find("cannot be multiplied"), std::string::npos);
}

TEST(MatMul, ReadsMisalignedWeights) {
  const Tensor a = random_tensor({3, 20}, 1), b = random_tensor({20, 20}, 2);
  std::vector<std::byte> bytes(b.byte_size() + 1);
  std::memcpy(&bytes[1], b.bytes(), b.byte_size());
  const Tensor shifted = Tensor::view(DType::f32, b.dims(), &bytes[1], nullptr);
  for_every_target([&] {
    for (const bool transpose : {false, true}) {
      const Attributes attrs = {{"transpose_b", transpose}};
      EXPECT_TRUE(is_identical(with_packed_weights({a, shifted}, attrs), compute(op::kMatMul, {a, b}, attrs)));
    }
  });
}

void expect_exact_product(const Tensor& a, const Tensor& b, const Tensor& bias) {
  const int64_t rows = a.dim(0), depth = a.dim(1), columns = b.dim(1);
  const std::vector<uint64_t> left = a.to_vector<uint64_t>(), right = b.to_vector<uint64_t>();
  std::vector<uint64_t> sums(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    sums[i] = bias.at<uint64_t>(i % columns);
    for (int64_t k = 0; k < depth; ++k) sums[i] += left[i / columns * depth + k] * right[k * columns + i % columns];
  }
  const Tensor want = Tensor::of({rows, columns}, sums, a.dtype());
  EXPECT_TRUE(is_identical(compute(op::kMatMul, {a, b, bias}), want));
  EXPECT_TRUE(is_identical(with_packed_weights({a, b, bias}), want));
  EXPECT_TRUE(is_identical(with_packed_weights({a, transposed(b), bias}, {{"transpose_b", true}}), want));
}

TEST(MatMul, IntegersAreExactAndWrap) {
  // Sums that fit a float, a double, and neither.
  for (const double reach : {100.0, 1e6, 2e9}) {
    for (const DType dtype : {DType::i32, DType::i64}) {
      expect_exact_product(random_tensor({3, 40}, 1, dtype, -reach, reach),
                           random_tensor({40, 5}, 2, dtype, -reach, reach),
                           random_tensor({5}, 3, dtype, -reach, reach));
    }
  }
}

// The transposed operand is read through a table of offsets with gaps, so none of its zeros is skipped.
void expect_same_bits_without_skipping(const Tensor& a, const Tensor& b) {
  for_every_target([&] {
    const Tensor twice = compute(op::kConcat, {a, a}, {{"axis", 0}});
    const Tensor whole = compute(op::kMatMul, {transposed(twice), b}, {{"transpose_a", true}});
    EXPECT_TRUE(is_identical(with_packed_weights({a, b}), whole.rows(0, a.dim(0))));
  });
}

TEST(MatMul, SkippingZerosChangesNoBit) {
  const Dims sizes[] = {{1, 70, 200}, {2, 64, 64}, {9, 800, 250}, {200, 129, 128}, {30, 1100, 600}, {40, 7, 390}};
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Dims& size : sizes) {
      SCOPED_TRACE(to_string(size));
      const Tensor a = compute(op::kRelu, {random_tensor({size[0], size[1]}, 1, dtype, -4, 1)});
      const Tensor b = random_tensor({size[1], size[2]}, 2, dtype);
      EXPECT_TRUE(is_close(with_packed_weights({a, b}), naive_product(a, b), 0, 1e-5));
      expect_same_bits_without_skipping(a, b);
    }
  }
}

TEST(MatMul, ZerosStillMeetInfinitiesAndNansAreNotSkipped) {
  constexpr int64_t kRows = 20, kDepth = 128, kColumns = 256;
  Tensor a = Tensor::zeros(DType::f32, {kRows, kDepth}), b = random_tensor({kDepth, kColumns}, 1);
  a.mutable_data<float>()[3 * kDepth + 77] = NAN;
  a.mutable_data<float>()[5 * kDepth] = 1e-45F;  // Times a small negative weight, that is -0.
  expect_same_bits_without_skipping(a, b);
  EXPECT_TRUE(std::isnan(with_packed_weights({a, b}).at<float>(3 * kColumns)));

  b.mutable_data<float>()[100 * kColumns + 130] = INFINITY;
  for_every_target([&] {
    EXPECT_TRUE(std::isnan(with_packed_weights({a, b}).at<float>(130)));
    EXPECT_TRUE(std::isnan(with_packed_weights({a, transposed(b)}, {{"transpose_b", true}}).at<float>(130)));
  });
}

TEST(MatMul, BytesAreExactWhateverTheirZeroPoints) {
  // The last two spans are one too wide for a byte, and so far from zero that sums wrap.
  const std::pair<int, int> spans[] = {{0, 255},  {-128, 127}, {-37, 218},
                                       {-255, 0}, {-128, 128}, {2'000'000'000, 2'000'000'255}};
  const auto spanning = [](const Dims& dims, int seed, std::pair<int, int> span) {
    Tensor values = random_tensor(dims, seed, DType::i32, span.first, span.second);
    values.mutable_data<int32_t>()[0] = span.first;
    values.mutable_data<int32_t>()[(dims[0] - 1) * dims[1]] = span.second;
    return values;
  };
  for (const Dims& size : {Dims{1, 1, 1}, Dims{7, 18, 70}, Dims{2, 1601, 3}}) {
    for (const auto& left : spans) {
      for (const auto& right : spans) {
        expect_exact_product(spanning({size[0], size[1]}, 1, left), spanning({size[1], size[2]}, 2, right),
                             random_tensor({size[2]}, 3, DType::i32, -1000, 1000));
      }
    }
  }
}

TEST(Gemm, EpilogueEqualsSeparateStepsAndStaysInsideTheOutput) {
  constexpr int64_t kRows = 9, kDepth = 500, kColumns = 75, kStride = 80;
  const Tensor a = random_tensor({kRows, kDepth}, 1), b = random_tensor({kDepth, kColumns}, 2);
  const Tensor bias = random_tensor({kColumns}, 3), residual = random_tensor({kRows, kStride}, 4);
  const Activation activation{Activation::Bounds{-1, 6}, float_row("Neg", DType::f32)};
  for_every_target([&] {
    const Tensor sums = compute(op::kMatMul, {a, b});
    std::vector<float> got = residual.to_vector<float>(), want = got;
    for (int64_t i = 0; i < sums.size(); ++i) {
      float& element = want[i / kColumns * kStride + i % kColumns];
      element = -std::clamp(sums.at<float>(i) + bias.at<float>(i % kColumns) + element, -1.0F, 6.0F);
    }
    multiply<float>({a.data<float>(), kRows, kDepth}, MatrixView{b.bytes(), kDepth, kColumns, kColumns}, got.data(),
                    kStride, {bias.data<float>(), got.data(), kStride, &activation});
    EXPECT_EQ(got, want);
  });
}

}  // namespace
}  // namespace assay
