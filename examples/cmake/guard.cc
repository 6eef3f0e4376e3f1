#include <assay/matchers.h>

using assay::api::Passes;

TEST(Zoo, SoundConversionsPass) { EXPECT_THAT(assay::api::check(ZOO "/sound"), Passes()); }

TEST(Zoo, TheFaultIsNamed) {
  const assay::api::Result result = assay::api::check(ZOO "/faulty");
  EXPECT_EQ(result.outcome, assay::api::Outcome::fail);
  EXPECT_NE(result.culprit, "");
}
