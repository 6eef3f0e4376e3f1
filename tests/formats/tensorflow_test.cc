#include <gmock/gmock.h>

#include <fstream>

#include "core/text_ir.h"
#include "formats/files.h"
#include "formats/staged_output.h"
#include "formats/tensorflow/checkpoint.h"
#include "runtime/interpreter.h"
#include "tests/core/op_test.h"
#include "validate/check.h"

namespace assay {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kFixtures = "datasets/fixtures/tensorflow";

/// A node in protobuf's text format. Each attribute is a name and the text of its value.
std::string node(std::string_view name, std::string_view op, std::initializer_list<std::string> inputs = {},
                 std::initializer_list<std::pair<const char*, std::string>> attrs = {},
                 std::string_view field = "node") {
  std::string text = fmt::format("{} {{\n  name: '{}' op: '{}'\n", field, name, op);
  for (const std::string& input : inputs) text += fmt::format("  input: '{}'\n", input);
  for (const auto& [key, value] : attrs) text += fmt::format("  attr {{ key: '{}' value {{ {} }} }}\n", key, value);
  return text + "}\n";
}

std::string shape(const Dims& dims) {
  std::string text;
  for (const int64_t dim : dims) text += fmt::format("dim {{ size: {} }} ", dim);
  return "{ " + text + "}";
}

std::string input(std::string_view name, const Dims& dims, const std::string& type = "DT_FLOAT") {
  return node(name, "Placeholder", {}, {{"dtype", "type: " + type}, {"shape", "shape " + shape(dims)}});
}

std::string constant(std::string_view name, std::string_view type, const Dims& dims, std::string_view values) {
  return node(name, "Const", {},
              {{"value", fmt::format("tensor {{ dtype: {} tensor_shape {} {} }}", type, shape(dims), values)}});
}

std::string integer(std::string_view name, int value) {
  return constant(name, "DT_INT32", {}, fmt::format("int_val: {}", value));
}

/// A function from `x` to `y`, whose node `last` gives the result.
std::string function(std::string_view name, std::string_view nodes) {
  return fmt::format(
      "library {{ function {{ signature {{ name: '{}' input_arg {{ name: 'x' type: DT_FLOAT }} "
      "output_arg {{ name: 'y' }} }} {} ret {{ key: 'y' value: 'last:y:0' }} }} }}",
      name, nodes);
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

class TensorFlow : public testing::Test {
 protected:
  Model read(std::string_view contents, const ReadOptions& options = {}) {
    write_file(folder_.path(), contents);
    Model model = read_model(folder_.path(), options);
    verify(*model.graph);
    return model;
  }

  Tensor run(std::string_view text, std::initializer_list<const char*> literals = {}, const ReadOptions& options = {}) {
    std::vector<Tensor> inputs;
    for (const char* literal : literals) inputs.push_back(parse_tensor(literal));
    return Interpreter().run(*read(text, options).graph, inputs).at(0);
  }

  std::string error(std::string_view text, std::initializer_list<const char*> literals = {},
                    const ReadOptions& options = {}) {
    return error_of([&] { run(text, literals, options); });
  }

  fs::path copy_of(const char* fixture) {
    fs::path copy = folder_.path().parent_path() / fixture;
    fs::remove_all(copy);
    fs::copy(fs::path(kFixtures) / fixture, copy, fs::copy_options::recursive);
    return copy;
  }

 private:
  StagedOutput folder_{testing::TempDir() + "model.pb"};
};

TEST_F(TensorFlow, FixturesGiveWhatTensorFlowGave) {
  int count = 0;
  for (const fs::path& folder : fs::directory_iterator(kFixtures)) {
    const fs::path model = fs::exists(folder / "model.pb") ? folder / "model.pb" : folder;
    for (const char* passes : {"none", "default"}) {
      const Options options{.passes = {.passes = passes}, .tolerance = Tolerance{1e-4, 1e-5}};
      const ModelResult result = check(model, folder / "reference.h5", {}, options);
      EXPECT_EQ(result.verdict, Verdict::pass) << folder << " with passes " << passes << ": " << result.error;
    }
    ++count;
  }
  EXPECT_EQ(count, 8);
}

TEST_F(TensorFlow, ReadsTheBatchNormOfTheOldestGraphs) {
  const auto graph = [](bool scales) {
    return input("x", {1, 1, 1, 1}) + constant("mean", "DT_FLOAT", {1}, "float_val: 1") +
           constant("variance", "DT_FLOAT", {1}, "float_val: 3") +
           constant("offset", "DT_FLOAT", {1}, "float_val: 10") + constant("scale", "DT_FLOAT", {1}, "float_val: 5") +
           node("y", "BatchNormWithGlobalNormalization", {"x", "mean", "variance", "offset", "scale"},
                {{"variance_epsilon", "f: 1"}, {"scale_after_normalization", fmt::format("b: {}", scales)}});
  };
  EXPECT_EQ(run(graph(true), {"[[[[7.0]]]]"}).item<float>(), 25);
  EXPECT_EQ(run(graph(false), {"[[[[7.0]]]]"}).item<float>(), 13);
}

// A SavedModel leaves out each attribute that has its op's default.
TEST_F(TensorFlow, MissingAttributesTakeTheDefaultsOfTheirOps) {
  const auto apply = [&](const char* op, std::initializer_list<std::string> inputs, const char* literal) {
    const std::string ones = constant("one", "DT_FLOAT", {1}, "float_val: 1");
    const std::string graph = input("x", {-1, 1, 1, -1}) + ones + node("n", op, inputs) + node("y", "Identity", {"n"});
    return run(graph, {literal}, {.outputs = {"y"}}).at<double>(0);
  };
  EXPECT_FLOAT_EQ(apply("LeakyRelu", {"x"}, "[[[[-10.0]]]]"), -2);
  EXPECT_FLOAT_EQ(apply("LRN", {"x"}, "[[[[2.0, 0.0, 0.0, 0.0, 0.0, 2.0, 9.0]]]]"), 2 / std::sqrt(1 + 4 + 4));
  EXPECT_FLOAT_EQ(apply("FusedBatchNormV3", {"x", "one", "one", "one", "one"}, "[[[[0.01]]], [[[-0.01]]]]"),
                  1 + 0.01 / std::sqrt(0.01 * 0.01 + 1e-4));
}

TEST_F(TensorFlow, RefusesArithmeticOnComplexNumbers) {
  const std::string graph = input("x", {2}) + node("z", "Complex", {"x", "x"}) + node("y", "Neg", {"z"});
  EXPECT_THAT(error(graph), HasSubstr("must be real, but is the complex result of 'z'"));
}

TEST_F(TensorFlow, ReadsEveryEncodingOfAConstant) {
  const std::pair<std::string, const char*> cases[] = {
      {constant("c", "DT_FLOAT", {3}, ""), "[0, 0, 0]:f32"},
      {constant("c", "DT_FLOAT", {3}, "float_val: 1 float_val: -inf"), "[1, -inf, -inf]:f32"},
      {constant("c", "DT_DOUBLE", {1}, "double_val: [0.1, 2]"), "[0.1]:f64"},
      {constant("c", "DT_INT8", {2}, "int_val: [-3, 4]"), "[-3, 4]:i8"},
      {constant("c", "DT_UINT64", {}, "uint64_val: 18446744073709551615"), "18446744073709551615:u64"},
      {constant("c", "DT_HALF", {2}, "half_val: [15360, 49152]"), "[1, -2]:f16"},
      {constant("c", "DT_BFLOAT16", {}, "half_val: 16256"), "1:bf16"},
      {constant("c", "DT_BOOL", {2}, R"(tensor_content: '\000\007')"), "[false, true]"},
      {constant("c", "DT_INT16", {1, 2}, R"(tensor_content: '\001\000\377\377')"), "[[1, -1]]:i16"},
  };
  for (const auto& [text, expected] : cases) EXPECT_TRUE(is_identical(run(text), parse_tensor(expected))) << text;

  const Tensor long_one = run(constant("c", "DT_INT32", {2, 5000}, "int_val: [1, 2]"));
  EXPECT_THAT(long_one.to_vector<int>(), AllOf(testing::Contains(1).Times(1), testing::Contains(2).Times(9999)));
  EXPECT_EQ(read(constant("c", "DT_FLOAT", {1 << 20, 1 << 20}, "float_val: 1")).graph->node_count(), 1);
}

TEST_F(TensorFlow, ReadsTextAsItIsSaved) {
  const std::string text =
      "\xEF\xBB\xBF# A comment.\r\nnode { name: 'y' op: 'Shape' input: 'x' device: '/cpu:0'\r\n"
      "  experimental_debug_info { original_node_names: 'z' } }\r\n" +
      input("x", {-1, 2}) + "versions { producer: 27 min_consumer: 12 }\r\n";
  EXPECT_TRUE(is_identical(run(text, {"[[1.0, 2.0]]"}), parse_tensor("[1, 2]:i32")));
  EXPECT_THAT(error("node { name: 'y' op: 'Neg'\n inptu: 'x' }"), AllOf(HasSubstr("line 2"), HasSubstr("inptu")));
}

TEST_F(TensorFlow, AnEmptyShapeMeansAScalarOnlyInNewerFiles) {
  const std::string text = input("x", {}) + node("y", "Neg", {"x"});
  const auto input_shape = [](const Model& model) { return to_string(model.graph->inputs()[0]->shape()); };
  EXPECT_EQ(input_shape(read(text + "versions { producer: 22 }")), "[]");
  EXPECT_EQ(input_shape(read(text)), "[*]");
  EXPECT_EQ(input_shape(read(text, {.stored_input_shapes = {{"x:0", {4, 5}}}})), "[?,?]");
}

TEST_F(TensorFlow, BuildsOnlyWhatIsNeeded) {
  const std::string text = input("x", {2}) + input("label", {2}) + node("y", "Neg", {"x"}) +
                           node("a", "Mystery", {"y", "label"}) +
                           node("b", "Riddle", {"a"}, {{"T", "type: DT_FLOAT"}}) +
                           node("c", "Mystery", {"b"}, {{"T", "type: DT_FLOAT"}}) + node("z", "Abs", {"c"});
  EXPECT_THAT(error(text), HasSubstr("Mystery (2 nodes), Riddle (1 node)"));
  const Model front = read(text, {.stored_outputs = {"y", "x", "elsewhere"}});
  EXPECT_THAT(names_of(front.inputs), ElementsAre("x:0"));
  EXPECT_THAT(names_of(front.outputs), ElementsAre("y:0"));
  EXPECT_TRUE(is_identical(run(text, {"[-1.0]"}, {.inputs = {"c"}}), parse_tensor("[1.0]")));
}

TEST_F(TensorFlow, CutsAtAnIdentityWithoutTouchingItsSource) {
  const std::string text = input("x", {1}) + node("copy", "Identity", {"x"}) + node("y", "Sub", {"x", "copy"});
  EXPECT_TRUE(is_identical(run(text, {"[5.0]"}, {.frozen = {{"copy", "2"}}}), parse_tensor("[3.0]")));
}

TEST_F(TensorFlow, AFrozenPredicateLeavesTheOtherBranchUnread) {
  const std::string text = input("x", {1}) + input("training", {}, "DT_BOOL") + node("s", "Switch", {"x", "training"}) +
                           node("f", "Neg", {"s"}) + node("t", "Mystery", {"s:1"}) + node("y", "Merge", {"t", "f"});
  const ReadOptions serving{.frozen = {{"training", "false"}}};
  EXPECT_THAT(error(text), HasSubstr("Mystery"));
  EXPECT_TRUE(is_identical(run(text, {"[1.0]"}, serving), parse_tensor("[-1.0]")));
  EXPECT_THAT(error(text, {}, {.outputs = {"f"}}), HasSubstr("inside a loop or a branch"));
}

TEST_F(TensorFlow, OnePivotMayServeTwoConditionals) {
  const auto conditional = [](const std::string& name, const std::string& x) {
    return node(name + "/s", "Switch", {x, "p"}) + node(name + "/t", "Square", {name + "/s:1", "^pivot"}) +
           node(name, "Merge", {name + "/s", name + "/t"});
  };
  const std::string text = input("x", {1}) + input("p", {}, "DT_BOOL") + node("fork", "Switch", {"p", "p"}) +
                           node("pivot", "Identity", {"fork:1"}) + conditional("a", "x") + conditional("b", "a");
  EXPECT_TRUE(is_identical(run(text, {"[3.0]", "true"}), parse_tensor("[81.0]")));
  EXPECT_TRUE(is_identical(run(text, {"[3.0]", "false"}, {.outputs = {"b:1"}}), parse_tensor("0:i32")));
}

TEST_F(TensorFlow, ADefaultCanBeOverridden) {
  const Model model = read(integer("c", 7) + node("x", "PlaceholderWithDefault", {"c"}, {{"dtype", "type: DT_INT32"}}) +
                           node("y", "Neg", {"x"}));
  EXPECT_EQ(model.inputs.at(0).fallback.item<int>(), 7);
  EXPECT_EQ(model.graph->outputs()[0]->known(), nullptr);
}

TEST_F(TensorFlow, ChecksRunAndKeepTheirText) {
  const std::string text = input("x", {1}) + input("ok", {}, "DT_BOOL") +
                           constant("why", "DT_STRING", {}, "string_val: 'too far'") +
                           node("shown", "AsString", {"x"}) +
                           node("assert", "Assert", {"ok", "shown", "why"}, {{"T", "list { type: DT_FLOAT }"}}) +
                           node("y", "CheckNumerics", {"x", "^assert"}, {{"message", "s: 'logits'"}});
  EXPECT_TRUE(is_identical(run(text, {"[1.0]", "true"}), parse_tensor("[1.0]")));
  EXPECT_THAT(error(text, {"[1.0]", "false"}), HasSubstr("assertion failed: too far"));
  EXPECT_THAT(error(text, {"[inf]:f32", "true"}), HasSubstr("logits"));
}

TEST_F(TensorFlow, AnArrayLearnsFromWritesAndSeesThemThroughControlEdges) {
  const std::string array =
      input("x", {2}) + integer("zero", 0) + integer("one", 1) + integer("size", 2) +
      node("a", "TensorArrayV3", {"size"}, {{"dtype", "type: DT_FLOAT"}, {"identical_element_shapes", "b: true"}}) +
      node("write", "TensorArrayWriteV3", {"a", "zero", "x", "a:1"});
  const std::string read_back = array + node("y", "TensorArrayReadV3", {"a", "zero", "a:1", "^write"});
  EXPECT_EQ(to_string(read(read_back).graph->outputs()[0]->type()), "f32[2]");
  EXPECT_TRUE(is_identical(run(read_back, {"[1.0, 2.0]"}), parse_tensor("[1.0, 2.0]")));
  EXPECT_THAT(error(array + input("other", {3}) + node("again", "TensorArrayWriteV3", {"a", "one", "other", "write"})),
              AllOf(HasSubstr("[2]"), HasSubstr("[3]"), HasSubstr("'again'")));
}

TEST_F(TensorFlow, ChannelsFirstWindows) {
  const std::pair<const char*, std::string> format = {"data_format", "s: 'NCHW'"};
  const std::string text =
      input("x", {1, 1, 1, 3}) + constant("w", "DT_FLOAT", {1, 2, 1, 2}, "float_val: [1, 0, 10, 1]") +
      constant("b", "DT_FLOAT", {2}, "float_val: [100, 200]") +
      node("c", "Conv2D", {"x", "w"}, {format, {"strides", "list { i: [1, 1, 1, 2] }"}, {"padding", "s: 'SAME'"}}) +
      node("y", "BiasAdd", {"c", "b"}, {format});
  EXPECT_TRUE(is_identical(run(text, {"[[[[1, 2, 3]]]]:f32"}), parse_tensor("[[[[121, 103]], [[202, 200]]]]:f32")));
}

TEST_F(TensorFlow, FunctionsTakeAttributesFromTheirCaller) {
  const std::string text =
      input("x", {1}) + node("y", "leaky", {"x"}, {{"slope", "f: 0.5"}}) +
      function("leaky", node("last", "LeakyRelu", {"x"}, {{"alpha", "placeholder: 'slope'"}}, "node_def"));
  EXPECT_TRUE(is_identical(run(text, {"[-4.0]"}), parse_tensor("[-2.0]")));
}

TEST_F(TensorFlow, RefusesWhatIsWrongByName) {
  const std::string x = input("x", {2}), flag = input("p", {}, "DT_BOOL");
  const std::pair<std::string, const char*> cases[] = {
      {x + node("y", "Neg", {"x"}, {{"twice", "b: true"}}),
       "the attribute 'twice' is not supported\n  at Neg 'y'\n  in "},
      {x + node("y", "Neg", {"x"}, {{"T", "type: DT_INT32"}}), "the attribute T is i32"},
      {x + node("y", "Neg", {"x", "x"}), "takes 1 inputs, but is given 2"},
      {x + node("y", "Neg", {"z"}), "no tensor 'z'"},
      {x + node("a", "Neg", {"x"}) + node("y", "Neg", {"a:1"}), "no tensor 'a:1'"},
      {x + x, "two nodes have the name 'x'"},
      {node("a", "Neg", {"b"}) + node("b", "Neg", {"a"}) + node("y", "Neg", {"a"}), "a cycle"},
      {x + node("y", "Shape", {"x"}, {{"out_type", "type: DT_FLOAT"}}), "at Shape 'y'"},
      {x + node("y", "Shape", {"x"}, {{"out_type", "i: 3"}}), "'out_type' must be a type"},
      {x + input("c", {3}, "DT_BOOL") + node("y", "Select", {"c", "x", "x"}), "one entry per row"},
      {x + node("y", "Merge", {"x", "x"}), "one input from each branch"},
      {x + flag + node("s", "Switch", {"x", "p"}) + node("y", "Add", {"s", "s:1"}), "not nested in each other"},
      {x + node("y", "Exit", {"x"}), "an Exit must take"},
      {input("s", {}, "DT_STRING") + node("y", "Shape", {"s"}), "DT_STRING is not supported"},
      {constant("c", "DT_FLOAT", {2}, "tensor_content: 'abc'"), "holds 3 bytes"},
      {node("v", "VariableV2") + node("y", "Neg", {"v"}), "freeze the graph"},
      {x + node("y", "f", {"x"}) + function("f", node("last", "f", {"x"}, {}, "node_def")), "recursive"},
  };
  for (const auto& [text, message] : cases)
    EXPECT_THAT(error_of([&, &text = text] { read(text); }), HasSubstr(message)) << text;
}

TEST_F(TensorFlow, ChecksumsGuardTheCheckpoint) {
  // The check value of CRC-32C is 0xe3069283.
  EXPECT_EQ(tf::masked_checksum("123456789"), std::rotr(0xe3069283U, 15) + 0xa282ead8U);
  for (const char* name : {"variables.index", "variables.data-00000-of-00001"}) {
    const fs::path folder = copy_of("saved_model_v1"), file = folder / "variables" / name;
    EXPECT_EQ(read_model(folder).files.size(), 3);
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(20) << "damage";
    EXPECT_THAT(error_of([&] { read_model(folder); }), AllOf(HasSubstr("checksum"), HasSubstr(name)));
    fs::remove(file);
    EXPECT_THAT(error_of([&] { read_model(folder); }), HasSubstr(name));
  }
}

TEST_F(TensorFlow, ADamagedFileIsReadOrRefused) {
  std::mt19937_64 random(3);
  int refused = 0;
  for (const char* fixture : {"loops_v1", "arrays_v2", "ops"}) {
    const std::string sound(MappedFile::open(fs::path(kFixtures) / fixture / "model.pb")->contents());
    for (int trial = 0; trial < 40; ++trial) {
      std::string bytes = sound;
      bytes[random() % bytes.size()] ^= static_cast<char>(1 << random() % 8);
      refused += error_of([&] { read(bytes); }).empty() ? 0 : 1;
    }
    EXPECT_THAT(error(sound.substr(0, sound.size() - 1)), HasSubstr("truncated"));
  }
  EXPECT_GT(refused, 40);
}

}  // namespace
}  // namespace assay
