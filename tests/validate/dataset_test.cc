#include "validate/samples/dataset.h"

#include <gtest/gtest.h>

#include <numeric>

#include "core/text_ir.h"

namespace assay {
namespace {

Tensor counting(const Dims& dims) {
  std::vector<float> values(element_count(dims));
  std::iota(values.begin(), values.end(), 0);
  return Tensor::of(dims, values);
}

Dataset matched(std::string_view model, std::vector<NamedTensor> tensors, Layout layout = Layout::stacked) {
  return {StoredData(tensors_in_memory({std::move(tensors)}, layout), {}), parse_model(model, Labels::names)};
}

TEST(Dataset, EveryBlockHoldsItsSamples) {
  const Dataset dataset =
      matched("graph(%x: f32[2,3], %once: f32[], %absent: f32[] = 7) { %y = Add(%x, %once) return %y }",
              {{Role::input, "x", counting({10, 3})},
               {Role::input, "once", Tensor::scalar(4.0F)},
               {Role::output, "y", counting({10, 3})}});
  ASSERT_EQ(dataset.size(), 5);
  for (int64_t begin = 0; begin < 5; ++begin) {
    for (int64_t end = begin + 1; end <= 5; ++end) {
      const Sample block = dataset.block(begin, end), last = dataset.sample(end - 1);
      EXPECT_TRUE(identical(last.inputs[0], counting({10, 3}).rows(2 * end - 2, 2 * end)));
      EXPECT_TRUE(identical(block.expected[0], counting({5, 2, 3}).rows(begin, end)));
      EXPECT_EQ(last.inputs[1].item<float>() + last.inputs[2].item<float>(), 11);
      for (size_t i = 0; i < 3; ++i) EXPECT_TRUE(identical(block.inputs[i].row(end - begin - 1), last.inputs[i]));
    }
  }
}

TEST(Dataset, AModelsWrongRankDoesNotReshapeTheResults) {
  const Dataset dataset = matched("graph(%x: f32[3]) { %y = Reshape(%x, [1, 3]) return %y }",
                                  {{Role::input, "x", counting({4, 3})}, {Role::output, "y", counting({4, 3})}});
  EXPECT_EQ(dataset.sample(0).expected[0].dims(), Dims{3});
}

TEST(Dataset, WithNoInputsTheResultsCountTheSamples) {
  const auto samples = [](const Dims& dims) {
    return matched("graph() { %y = Neg(0:f32[4,3]) return %y }", {{Role::output, "y", counting(dims)}}).size();
  };
  EXPECT_EQ(samples({4, 3}), 1);
  EXPECT_EQ(samples({2, 4, 3}), 2);
}

TEST(Dataset, AnInputIsFedOnce) {
  const Dataset dataset =
      matched("graph(%x: f32[3]) { %y = Neg(%x) return %y }",
              {{Role::input, "x", counting({3})}, {Role::input, "x:0", counting({3})}}, Layout::per_sample);
  EXPECT_THROW(dataset.sample(0), Error);
}

}  // namespace
}  // namespace assay
