#include "core/text_ir.h"

#include "core/cut.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

#define EXPECT_FAILS(expression, words)                        \
  do {                                                         \
    const std::string message = error_of([&] { expression; }); \
    EXPECT_NE(message.find(words), message.npos) << message;   \
  } while (false)

constexpr const char* kEverything = R"(assay-ir 1
graph(%0: f32[batch,"2 x",?] names("x:0") port("x", "alias"), %1: i64[] = 3:i64 port("n"), %2: list<f16[*]> port("l")) {
  %3 = [0.5, -0, inf]:f32 names("w", "quote\22 slash\5c line\0a") compressed
  %4, %5 = Split(%3, [1, -1]:i64; axis=0) -> f32[1] names("a"), f32[2] from("split", "SplitV", "axis=0") from("b", "B")
  %6, %7 = Loop(%1, true:bool, %0, %4; carried=1, sliced=0) -> f32[batch,"2 x",?], f32[?,1] (%8: i64[], %9: f32[batch,"2 x",?], %10: f32[1]) {
    Check(true:bool; message="never")
    return true:bool, %9, %10
  }
  return %6 port("y"), %6 port("twin"), 7:u8 port("seven")
}
)";

TEST(TextIr, PrintsWhatItParsed) { EXPECT_EQ(to_text(parse_model(kEverything)), kEverything); }

TEST(TextIr, KeepsPortsNamesAndOrigins) {
  const Model model = parse_model(kEverything);
  EXPECT_EQ(model.inputs[0].aliases, std::vector<std::string>{"alias"});
  EXPECT_EQ(model.inputs[1].fallback.item<int>(), 3);
  const Node& split = *model.graph->nodes()[0];
  EXPECT_EQ(split.origins[0]->op, "SplitV");
  EXPECT_EQ(split.input(0)->names[1], "quote\" slash\\ line\n");
  EXPECT_TRUE(split.input(0)->is_compressed);
}

TEST(TextIr, ReadsCrlfAndAByteOrderMark) {
  std::string saved = "\xEF\xBB\xBF# a comment\r\n";
  for (const char c : std::string_view(kEverything)) saved += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(to_text(parse_model(saved)), kEverything);
}

TEST(TextIr, BothBranchesTakeWhatEitherCaptures) {
  const Model model = parse_model(R"(graph(%c: bool[], %a: f32[2], %b: f32[2]) {
    %y = If(%c) () { return %a } () { return Identity(%b) }
    return %y })",
                                  Labels::names);
  verify(*model.graph);
  const Node& branch = *model.graph->nodes()[0];
  EXPECT_EQ(branch.inputs(), model.graph->inputs());
  EXPECT_EQ(branch.name(), "y");
  EXPECT_EQ(model.outputs[0].name, "y");
}

TEST(TextIr, LiteralsKeepEveryBit) {
  std::mt19937_64 bits(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto dtype = static_cast<DType>(1 + trial % (kDTypeCount - 1));
    const Dims shapes[] = {{}, {0}, {7}, {2, 0}, {3, 5}, {70}};
    Tensor tensor(dtype, shapes[bits() % std::size(shapes)]);
    for (size_t i = 0; i < tensor.byte_size(); ++i) tensor.mutable_bytes()[i] = static_cast<std::byte>(bits());
    ASSERT_TRUE(identical(parse_tensor(to_text(tensor)), tensor)) << to_text(tensor);
  }
}

TEST(TextIr, LiteralsTakeTheirNaturalType) {
  EXPECT_TRUE(is_identical(parse_tensor("[[1, 2], [3, 4]]"), Tensor::of<int64_t>({2, 2}, {1, 2, 3, 4})));
  EXPECT_TRUE(is_identical(parse_tensor("[1, 2.5]"), Tensor::of<float>({2}, {1, 2.5})));
  EXPECT_TRUE(is_identical(parse_tensor("true"), Tensor::scalar(true)));
  EXPECT_TRUE(is_identical(parse_tensor("2:i8[3]"), Tensor::of<int8_t>({3}, {2, 2, 2})));
  EXPECT_TRUE(is_identical(parse_tensor("3", DType::f64), Tensor::scalar(3.0)));
}

TEST(TextIr, RejectsBadText) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "expected 'graph'"},
      {"assay-ir 2 graph() { return }", "version 2"},
      {"graph() {\n  return %x }", "%x is not defined\n  at line 2"},
      {"graph(%x: f32[], %x: f32[]) { return }", "defined twice"},
      {"graph() { return Frobnicate(1) }", "no op named 'Frobnicate'"},
      {"graph() { return Identity(1; colour=2) }", "no attribute 'colour'"},
      {"graph() { %y = Identity(1) -> f32[] return %y }", "has type i64[], not f32[]"},
      {"graph() { %a, %b = Identity(1) return }", "1 outputs here, not 2"},
      {"graph(%x: f32[-1]) { return }", "cannot be -1"},
      {"graph(%x: f32[2] = [1]) { return }", "does not fit"},
      {"graph() { return 300:u8 }", "does not fit u8"},
      {"graph() { return 1e9:f16 }", "does not fit f16"},
      {"graph() { return [[1], [2, 3]] }", "differ in shape"},
      {"graph() { return 0:f32[1000000,10000] }", "at most"},
      {"graph() { return hex\"00\":f32[1000000,10000] }", "do not fill"},
      {"graph() { return " + std::string(100000, '['), "nest more"},
      {"graph() { return } }", "the end of the text"},
  };
  for (const auto& entry : cases) EXPECT_FAILS(parse_model(entry.first), entry.second);
}

TEST(TextIr, EveryTruncationIsAnError) {
  const std::string_view text = kEverything;
  for (size_t length = 0; length + 1 < text.size(); ++length) {
    EXPECT_FAILS(parse_model(text.substr(0, length)), "at line");
  }
}

Model model_to_cut() {
  return parse_model(R"(graph(%x: f32[n,3], %flag: bool[], %bias: f32[1,3]) {
    Check(%flag)
    %t = Transpose(%x; perm=[1,0]) names("encoder/flip:0")
    %u = Transpose(%t; perm=[1,0]) names("back")
    %y = Concat(%u, %bias; axis=0)
    return %y })");
}

std::string ports_of(const Model& model) {
  std::string text;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    text += fmt::format("{}:{} ", model.inputs[i].name, model.graph->inputs()[i]->type());
  }
  text += "->";
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    text += fmt::format(" {}:{}", model.outputs[i].name, model.graph->outputs()[i]->type());
  }
  return text;
}

std::string ports_after(const Cut& cut) {
  Model model = model_to_cut();
  cut_model(model, cut);
  verify(*model.graph);
  return ports_of(model);
}

TEST(Cut, MovesTheInterface) {
  EXPECT_EQ(ports_after({.outputs = {"encoder/flip"}}), "x:f32[n,3] -> encoder/flip:f32[3,n]");
  EXPECT_EQ(ports_after({.inputs = {"back:0"}, .shapes = {{"back", {4, -1}}}}),
            "bias:f32[1,3] back:0:f32[4,3] -> y:f32[5,3]");
  EXPECT_EQ(ports_after({.shapes = {{"x", {2, 3}}}, .frozen = {{"flag", "true"}, {"bias", "0.5"}}}),
            "x:f32[2,3] -> y:f32[3,3]");
}

TEST(Cut, ExposesIntermediates) {
  Model model = model_to_cut();
  expose_values(model, std::vector<std::string>{"back"});
  EXPECT_TRUE(ports_of(model).ends_with("back:f32[n,3]"));
  EXPECT_EQ(find_values(model, std::vector<std::string>{"y", "z"}), (Values{model.graph->outputs()[0], nullptr}));
}

TEST(Cut, ExplainsWhatIsWrong) {
  EXPECT_FAILS(ports_after({.outputs = {"flop"}}), "did you mean 'encoder/flip:0'");
  EXPECT_FAILS(ports_after({.shapes = {{"x", {2, 4}}}}), "has shape [n,3], so it cannot be [2,4]");
  EXPECT_FAILS(ports_after({.shapes = {{"back", {2, 3}}}}), "is not an input");
  EXPECT_FAILS(ports_after({.frozen = {{"bias", "[1, 2]"}}}), "does not fit f32[1,3]\n  while freezing 'bias'");
}

}  // namespace
}  // namespace assay
