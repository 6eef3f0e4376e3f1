#include <gtest/gtest.h>

#include "formats/files.h"
#include "tests/fuzz/targets.h"

namespace assay::fuzz {
namespace {
namespace fs = std::filesystem;

bool try_file(std::string_view target, const fs::path& path) {
  return try_input(find_target(target), MappedFile::open(path)->contents());
}

TEST(Fuzz, SoundFilesGetToTheEnd) {
  EXPECT_TRUE(try_file("onnx", "datasets/demo/sound/cnn/model.onnx"));
  EXPECT_TRUE(try_input(find_target("text_ir"), "graph(%x: f32[n,3]) { return Relu(%x) }"));
  EXPECT_FALSE(try_input(find_target("text_ir"), "graph(%x: f32[n,3]) { return Relu(%y) }"));
}

// Each folder is named after a target. A file is its seed, or once crashed, hung or upset a sanitizer.
TEST(Fuzz, SavedInputsAreRunOrRefused) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator("tests/fuzz/inputs")) {
    if (!entry.is_regular_file()) continue;
    EXPECT_NO_THROW(try_file(entry.path().parent_path().filename().string(), entry.path())) << entry.path();
  }
}

}  // namespace
}  // namespace assay::fuzz
