#include <gmock/gmock.h>

#include "core/tensor_list.h"
#include "core/text_ir.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Tensor t(const char* literal) { return parse_tensor(literal); }
Tensor number(int64_t value) { return Tensor::scalar(value); }

Tensor reserve(int64_t length, const char* shape = "-1") {
  return compute(op::kListReserve, {number(length), t(shape)}, {{"dtype", DType::i64}});
}

Tensor set(const Tensor& list, int64_t index, const char* element, const Attributes& attrs = {}) {
  return compute(op::kListSet, {list, number(index), t(element)}, attrs);
}

Tensor stacked(const Tensor& list) { return compute(op::kListStack, {list}); }

TEST(Lists, UnsetSlotsReadAsZerosOnceTheirShapeIsKnown) {
  EXPECT_TRUE(is_identical(stacked(reserve(2, "[1]")), t("[[0], [0]]")));
  EXPECT_TRUE(is_identical(stacked(set(reserve(2), 1, "[3, 4]")), t("[[0, 0], [3, 4]]")));
  EXPECT_TRUE(is_identical(compute(op::kListGet, {reserve(2, "[-1]"), number(0), t("[2]")}), t("[0, 0]")));
  EXPECT_THAT(error_of([] { stacked(reserve(2, "[-1]")); }), HasSubstr("never set"));
  EXPECT_EQ(stacked(reserve(0, "[-1, 3]")).dims(), (Dims{0, 0, 3}));
}

TEST(Lists, AContradictingWriteShowsBothShapes) {
  const auto shows_both = AllOf(HasSubstr("[2]"), HasSubstr("[3]"));
  const Attributes uniform = {{"uniform", true}};
  EXPECT_THAT(error_of([] { set(reserve(2, "[2]"), 0, "[1, 2, 3]"); }), shows_both);
  EXPECT_THAT(error_of([&] { set(set(reserve(2), 0, "[1, 2]", uniform), 1, "[1, 2, 3]"); }), shows_both);
  EXPECT_THAT(error_of([&] { set(set(reserve(2), 0, "[1, 2]"), 1, "[1, 2, 3]", uniform); }), shows_both);

  const Tensor ragged = set(set(reserve(2), 0, "[1, 2]"), 1, "[1, 2, 3]");
  EXPECT_THAT(error_of([&] { stacked(ragged); }), shows_both);
  const std::vector<Tensor> joined = evaluate(op::kListConcat, {}, {&ragged, 1});
  EXPECT_TRUE(is_identical(joined[0], t("[1, 2, 1, 2, 3]")));
  EXPECT_TRUE(is_identical(joined[1], t("[2, 3]")));
}

TEST(Lists, IndicesAreChecked) {
  const Tensor list = compute(op::kListUnstack, {t("[5, 6]")});
  EXPECT_TRUE(is_identical(compute(op::kListGet, {list, number(-1)}), t("6")));
  EXPECT_TRUE(is_identical(stacked(set(list, 3, "7", {{"grow", true}})), t("[5, 6, 0, 7]")));
  const auto is_outside = HasSubstr("outside a list of length 2");
  EXPECT_THAT(error_of([&] { compute(op::kListGet, {list, number(-1)}, {{"strict", true}}); }), is_outside);
  EXPECT_THAT(error_of([&] { set(list, 2, "7"); }), is_outside);
  EXPECT_THAT(error_of([&] { set(list, -1, "7", {{"grow", true}}); }), is_outside);
  EXPECT_THAT(error_of([&] { compute(op::kListGather, {list, t("[0, 2]")}); }), is_outside);
  EXPECT_THAT(error_of([&] { compute(op::kListErase, {list, number(2)}); }), is_outside);
}

TEST(Lists, ConcatUndoesSplit) {
  const Tensor whole = random_tensor({2, 5}, 1);
  const Tensor parts = compute(op::kListSplit, {whole, t("[2, 0, 3]")}, {{"axis", -1}});
  EXPECT_EQ(parts.list()[1].dims(), (Dims{2, 0}));
  EXPECT_TRUE(is_identical(compute(op::kListConcat, {parts}, {{"axis", 1}}), whole));
}

TEST(Lists, TheTypeAfterALoopHoldsForNoTripsToo) {
  const Model model = parse_model(R"(graph(%n: i64[], %x: f32[3]) {
    %empty = ListReserve(%n, [-1]; dtype=f32)
    %once = ListSet(%empty, 0, %x; uniform=1)
    %filled = Loop(%n, true, %empty; carried=1, sliced=0) (%i: i64[], %list: list<f32[?]>) {
      return true, ListSet(%list, %i, %x; uniform=1)
    }
    return ListStack(%once), ListStack(%filled)
  })");
  EXPECT_EQ(to_string(model.graph->outputs()[0]->type()), "f32[?,3]");
  EXPECT_EQ(to_string(model.graph->outputs()[1]->type()), "f32[?,?]");
}

TEST(Lists, RandomEditsMatchAVectorAndLeaveOlderListsAlone) {
  std::mt19937_64 random(7);
  std::vector<std::pair<Tensor, Dims>> history = {{reserve(0, "[]:i64"), {}}};
  for (int64_t step = 1; step <= 300; ++step) {
    auto [list, expected] = history.back();
    const auto at = static_cast<int64_t>(random() % (expected.size() + 1));
    if (const uint64_t edit = random() % 4; edit < 2 || at == std::ssize(expected)) {
      list = compute(op::kListInsert, {list, number(step), number(at)});
      expected.insert(expected.begin() + at, step);
    } else if (edit == 2) {
      list = compute(op::kListErase, {list, number(at - std::ssize(expected))});
      expected.erase(expected.begin() + at);
    } else {
      list = compute(op::kListScatter, {list, Tensor::i64s({at}), Tensor::i64s({step})});
      expected[at] = step;
    }
    history.emplace_back(list, expected);
  }
  for (const auto& [list, expected] : history) ASSERT_TRUE(is_identical(stacked(list), Tensor::i64s(expected)));
}

}  // namespace
}  // namespace assay
