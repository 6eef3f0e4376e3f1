#include <gtest/gtest.h>

#include <random>

#include "formats/files.h"
#include "formats/staged_output.h"
#include "formats/tensors/readers.h"
#include "formats/tensors/sample_writer.h"

namespace assay {
namespace {

Tensor random_bits(DType dtype, std::mt19937& random) {
  Dims dims(random() % 4);
  for (int64_t& length : dims) length = static_cast<int64_t>(random() % 4);
  Tensor tensor(dtype, dims);
  for (std::byte& byte : std::span(tensor.mutable_bytes(), tensor.byte_size())) {
    byte = static_cast<std::byte>(dtype == DType::boolean ? random() % 2 : random());
  }
  return tensor;
}

TEST(TensorFiles, EveryBitOfEveryTypeSurvivesHdf5) {
  std::mt19937 random(1);
  std::vector<std::vector<NamedTensor>> samples(12);
  const StagedOutput scratch(std::filesystem::path(testing::TempDir()) / "reference.h5");
  SampleWriter writer(scratch.path());
  for (size_t i = 0; i < samples.size(); ++i) {
    for (int dtype = 0; dtype < kDTypeCount; ++dtype) {
      samples[i].push_back({Role::output, std::to_string(dtype), random_bits(static_cast<DType>(dtype), random)});
    }
    writer.add_sample(std::to_string(i), samples[i]);
  }
  writer.close();

  const TensorFile file = open_tensor_file(scratch.path());
  ASSERT_EQ(file.ids.size(), samples.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::vector<StoredTensor> stored = file.record(i);
    ASSERT_EQ(stored.size(), kDTypeCount);
    for (int dtype = 0; dtype < kDTypeCount; ++dtype) {
      EXPECT_TRUE(identical(stored[dtype].read({}), samples[i][dtype].tensor)) << "sample " << i << ", type " << dtype;
    }
  }
}

std::string small_npy() {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header +
         std::string("\0\1\0\4\0\2\0\5\0\3\1\0", 12);
}

TEST(TensorFiles, NpyIsReadInEitherOrder) {
  EXPECT_TRUE(identical(parse_npy(small_npy()), Tensor::of<int16_t>({2, 3}, {1, 2, 3, 4, 5, 256})));
}

TEST(TensorFiles, DamagedNpyGivesAnErrorOrATensorThatTheFileCanHold) {
  const std::string whole = small_npy();
  for (size_t length = 0; length < whole.size(); ++length) EXPECT_THROW(parse_npy(whole.substr(0, length)), Error);
  for (size_t at = 0; at < whole.size(); ++at) {
    for (const char byte : std::string_view("\0\xff-9(),' ", 9)) {
      std::string damaged = whole;
      damaged[at] = byte;
      try {
        EXPECT_LT(parse_npy(damaged).byte_size(), whole.size());
      } catch (const Error& error) {
        EXPECT_STRNE(error.what(), "");
      }
    }
  }
}

}  // namespace
}  // namespace assay
