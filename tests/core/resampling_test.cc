// Resize, GridSample and RoiAlign on images whose right values can be worked out by hand.
// tests/e2e/test_resampling.py compares their many modes with ONNX Runtime.
#include "core/text_ir.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

TEST(Resize, GivesHandWorkedValues) {
  const struct {
    const char *x, *target, *want;
    Attributes attrs;
  } cases[] = {
      {"[1, 2, 3]:i64", "[2]:f32", "[1, 1, 2, 2, 3, 3]:i64", {}},
      {"[1, 2, 3, 4]:u8", "[2]:i64", "[1, 3]:u8", {}},
      {"[1, 2, 3, 4]:u8", "[2]:i64", "[2, 4]:u8", {{"rounding", "round_prefer_ceil"}}},
      {"[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]:f32",
       "[0.7]:f32",
       "[0, 1, 2, 4, 5, 7, 8]:f32",
       {{"coordinates", "asymmetric"}, {"rounding", "floor"}}},
      {"[0, 4]:f32", "[2]:f32", "[0, 1, 3, 4]:f32", {{"mode", "linear"}}},
      {"[0, 6]:f16", "[4]:i32", "[0, 2, 4, 6]:f16", {{"mode", "linear"}, {"coordinates", "align_corners"}}},
      {"[0, 8, 16, 0]:f64", "[2]:i64", "[5, 7]:f64", {{"mode", "linear"}, {"antialias", true}}},
      {"[0, 255]:u8", "[4]:i64", "[0, 58, 197, 255]:u8", {{"mode", "cubic"}}},
  };
  for (const auto& entry : cases) {
    const Tensor got = compute(op::kResize, {parse_tensor(entry.x), parse_tensor(entry.target)}, entry.attrs);
    EXPECT_TRUE(is_close(got, parse_tensor(entry.want))) << to_string(entry.attrs);
  }
  const Attributes crop = {{"mode", "linear"}, {"coordinates", "tf_crop_and_resize"}, {"extrapolation", 9.0}};
  EXPECT_TRUE(is_close(
      compute(op::kResize, {parse_tensor("[0, 4]:f32"), Tensor::i64s({3}), parse_tensor("[0.5, 1.5]:f32")}, crop),
      parse_tensor("[2, 4, 9]:f32")));
}

TEST(Resize, RefusesBadTargets) {
  for (const char* target : {"[0]:f32", "[nan]:f32", "[1e30]:f32", "[-1]:i64", "[2, 2]:i64", "[4000000000]:i64"}) {
    EXPECT_THROW(compute(op::kResize, {parse_tensor("[1, 2]:f32"), parse_tensor(target)}), Error) << target;
  }
  EXPECT_THROW(compute(op::kResize, {Tensor(DType::f32, {0}), Tensor::i64s({2})}), Error);
}

TEST(GridSample, PadsFarAndUndefinedPoints) {
  const Tensor x = parse_tensor("[2, 4, 8]:f32").reshaped({1, 1, 3});
  const Tensor grid = parse_tensor("[0.5, 1.5, -inf, nan]:f32").reshaped({1, 4, 1});
  for (const auto& [padding, want] : {std::pair{"zeros", "[6, 4, 0, nan]:f32"}, {"border", "[6, 8, 2, nan]:f32"}}) {
    const Tensor got = compute(op::kGridSample, {x, grid}, {{"padding", padding}, {"align_corners", true}});
    EXPECT_TRUE(is_close(got.reshaped({4}), parse_tensor(want))) << padding;
  }
}

TEST(RoiAlign, AveragesARampToTheCentreOfEachBin) {
  const Tensor ramp = parse_tensor("[0, 1, 2, 3, 4, 10, 11, 12, 13, 14]:f32").reshaped({1, 1, 2, 5});
  const auto align = [&](const char* box, int64_t image) {
    return compute(op::kRoiAlign, {ramp, parse_tensor(box).reshaped({1, 4}), Tensor::i64s({image})},
                   {{"height", 1}, {"width", 2}});
  };
  EXPECT_TRUE(is_close(align("[0, 0, 4, 1]:f32", 0).reshaped({2}), parse_tensor("[6, 8]:f32")));
  EXPECT_THROW(align("[0, 0, 4, 1]:f32", 1), Error);
  EXPECT_THROW(align("[0, 0, 1e30, 1]:f32", 0), Error);
  EXPECT_THROW(align("[0, nan, 4, 1]:f32", 0), Error);
}

}  // namespace
}  // namespace assay
