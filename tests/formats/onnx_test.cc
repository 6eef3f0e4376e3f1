#include "formats/onnx/onnx.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <fstream>

#include "assay_onnx.pb.h"
#include "core/tensor_list.h"
#include "core/text_ir.h"
#include "formats/files.h"
#include "runtime/interpreter.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kPorts = R"(
    input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 2 } } } } } output { name: "y" })";

/// A model of f32[2] "x" to "y", in protobuf's text format.
std::string serialized(std::string_view graph, std::string_view rest = "ir_version: 8 opset_import { version: 17 }") {
  onnx::proto::Model model;
  const std::string text = fmt::format("graph {{ {} {} }} {}", kPorts, graph, rest);
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &model)) << text;
  return model.SerializeAsString();
}

Model parse(const std::string& bytes) {
  const auto owner = std::make_shared<const std::string>(bytes);
  return read_onnx_bytes(*owner, owner);
}

Tensor pair(float a, float b) { return Tensor::of({2}, std::vector{a, b}); }

Tensor run(const Model& model, const Tensor& x) { return Interpreter().run(*model.graph, {&x, 1}).at(0); }

std::string adding(std::string_view weight) {
  return fmt::format(R"(node {{ op_type: "Add" input: ["x", "w"] output: "y" }} initializer {{ name: "w" {} }})",
                     weight);
}

class OnnxFiles : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_ / "model"); }
  void TearDown() override { std::filesystem::remove_all(folder_); }
  std::filesystem::path write(const char* name, std::string_view bytes) const {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }

  const std::filesystem::path folder_ = std::filesystem::temp_directory_path() / fmt::format("assay-onnx-{}", getpid());
};

TEST(OnnxReader, LeavesWeightsWhereTheyLie) {
  for (const char* field : {R"(raw_data: "\0\0\200?\0\0\0@")", "float_data: [1, 2]"}) {
    const std::string bytes = serialized(adding(fmt::format("data_type: 1 dims: 2 {}", field)));
    const Model model = read_onnx_bytes(bytes, std::make_shared<int>());
    const auto* weight = reinterpret_cast<const char*>(model.graph->nodes()[0]->input(1)->known()->bytes());
    EXPECT_TRUE(weight >= bytes.data() && weight < bytes.data() + bytes.size());
    EXPECT_TRUE(is_identical(run(model, pair(10, 20)), pair(11, 22)));
  }
}

TEST(OnnxReader, DecodesEveryWayToStoreATensor) {
  const std::pair<const char*, const char*> cases[] = {
      {"initializer { name: 'y' data_type: 10 dims: 2 int32_data: [15360, 49152] }", "[1, -2]:f16"},
      {"initializer { name: 'y' data_type: 3 dims: 2 int32_data: [-128, 127] }", "[-128, 127]:i8"},
      {"initializer { name: 'y' data_type: 13 uint64_data: 18446744073709551615 }", "18446744073709551615:u64"},
      {"initializer { name: 'y' data_type: 11 dims: [1, 1] double_data: 0.1 }", "[[0.1]]:f64"},
      {R"(initializer { name: 'y' data_type: 9 dims: 3 raw_data: "\0\1\377" })", "[false, true, true]"},
      {"sparse_initializer { dims: [2, 2] values { name: 'y' data_type: 7 dims: 1 int64_data: 5 }"
       "                     indices { data_type: 7 dims: 1 int64_data: 2 } }",
       "[[0, 0], [5, 0]]"},
  };
  for (const auto& [graph, literal] : cases) {
    EXPECT_TRUE(is_identical(run(parse(serialized(graph)), pair(0, 0)), parse_tensor(literal))) << graph;
  }
}

TEST(OnnxReader, KeepsNamesAndOrigins) {
  const Model model = parse(serialized(R"(
      node { op_type: "LeakyRelu" name: "leaky" input: "x" output: "a" attribute { name: "alpha" type: 1 f: 0.1 } }
      node { op_type: "Dropout" input: "a" output: "y" })"));
  const std::vector<Node*> nodes = model.graph->nodes();
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_EQ(nodes[0]->name(), "leaky");
  EXPECT_EQ(nodes[0]->origins[0]->attributes, "alpha=0.1");
  EXPECT_THAT(nodes[0]->output()->names, ElementsAre("a"));
  EXPECT_EQ(nodes[1]->name(), "y");
  EXPECT_EQ(nodes[1]->origins[0]->op, "Dropout");
  EXPECT_THAT(nodes[1]->output()->names, ElementsAre("y"));
}

TEST(OnnxReader, AnInitializerIsADefaultFromIrVersion4) {
  const std::string graph =
      adding("data_type: 1 float_data: 1") + "input { name: 'w' type { tensor_type { elem_type: 1 } } }";
  EXPECT_EQ(parse(serialized(graph, "ir_version: 3 opset_import { version: 9 }")).inputs.size(), 1);
  const Model model = parse(serialized(graph, "ir_version: 4 opset_import { version: 9 }"));
  EXPECT_TRUE(is_identical(model.inputs.at(1).fallback, Tensor::scalar(1.0F)));
  EXPECT_EQ(model.graph->inputs()[1]->known(), nullptr);
}

TEST(OnnxReader, SortsNodesByWhatTheirSubgraphsUseToo) {
  const Model model = parse(serialized(R"(
      node { op_type: "Loop" input: ["n", "", "x"] output: "y" attribute { name: "body" type: 5 g {
        input { name: "i" } input { name: "go" } input { name: "sum" } output { name: "go" } output { name: "next" }
        node { op_type: "Add" input: ["sum", "late"] output: "next" } } } }
      node { op_type: "Neg" input: "x" output: "late" }
      initializer { name: "n" data_type: 7 int64_data: 3 })"));
  EXPECT_TRUE(is_identical(run(model, pair(1, 2)), pair(-2, -4)));
}

TEST(OnnxReader, SaysWhatIsWrong) {
  const std::pair<std::string, const char*> cases[] = {
      {R"(node { op_type: "Relu" input: "x" output: "a" attribute { name: "odd" type: 2 } }
          node { op_type: "Foo" input: "a" output: "b" } node { op_type: "Foo" input: "b" output: "c" }
          node { op_type: "Bar" domain: "my" input: "c" output: "y" })",
       "unsupported ONNX ops: Foo (2 nodes), my.Bar (1 node)"},
      {R"(node { op_type: "Relu" name: "r" input: "x" output: "y" attribute { name: "odd" type: 2 } })",
       "unsupported attribute 'odd'\n  at Relu 'r'"},
      {R"(node { op_type: "Elu" input: "x" output: "y" attribute { name: "alpha" type: 2 } })", "wrong type"},
      {R"(node { op_type: "Softsign" input: ["x", "x"] output: "y" })", "unsupported input 1"},
      {R"(node { op_type: "Relu" input: "x" output: ["y", "z"] })", "unsupported output 1 ('z')"},
      {R"(node { op_type: "Relu" input: "z" output: "y" })", "'z', which Relu 'y' uses, is never defined"},
      {R"(node { op_type: "Relu" input: "y" output: "y" })", "cycle"},
      {R"(node { op_type: "Relu" input: "x" output: "x" })", "'x' is defined twice"},
      {"", "the output 'y' is never defined"},
      {adding("data_type: 1 dims: 2 float_data: 1"), "f32[2] needs 8 bytes, but 4 are stored"},
      {adding("data_type: 1 dims: [1000000, 1000000]"), "past the limit"},
      {adding("data_type: 1 dims: 1 int32_data: 1"), "not for f32"},
      {adding("data_type: 8"), "unsupported element type: string"},
      {adding("data_type: 1 data_location: 1"), "cannot have external data"},
  };
  for (const auto& [graph, message] : cases) {
    EXPECT_THAT(error_of([&graph = graph] { parse(serialized(graph)); }), HasSubstr(message));
  }
  const std::string relu = R"(node { op_type: "Relu" input: "x" output: "y" })";
  EXPECT_THAT(error_of([&] { parse(serialized(relu, "opset_import { version: 99 }")); }), HasSubstr("opset 99"));
}

TEST(OnnxReader, RefusesFunctionsThatRecurseOrExplode) {
  const auto model_with = [](int levels, int last_callee) {
    std::string functions = "opset_import { version: 17 }";
    for (int level = 0; level < levels; ++level) {
      functions += fmt::format("functions {{ name: 'f{}' input: 't0' output: 't9'", level);
      const int callee = level + 1 < levels ? level + 1 : last_callee;
      for (int i = 0; i < 9; ++i) {
        functions += fmt::format(" node {{ op_type: '{}' input: 't{}' output: 't{}' }}",
                                 callee < 0 ? "Neg" : fmt::format("f{}", callee), i, i + 1);
      }
      functions += "}";
    }
    return serialized("node { op_type: 'f0' input: 'x' output: 'y' }", functions);
  };
  EXPECT_TRUE(is_identical(run(parse(model_with(3, -1)), pair(1, 2)), pair(-1, -2)));
  EXPECT_THAT(error_of([&] { parse(model_with(20, -1)); }), HasSubstr("more than 10000000 nodes"));
  EXPECT_THAT(error_of([&] { parse(model_with(2, 0)); }), HasSubstr("recurse"));
}

TEST(OnnxReader, DamageGivesAnErrorOrAModel) {
  const std::string sound = serialized(adding("data_type: 1 dims: 2 float_data: [1, 2]"));
  for (size_t size = 0; size < sound.size(); ++size) {
    EXPECT_NE(error_of([&] { parse(sound.substr(0, size)); }), "") << size;
  }
  std::mt19937 bits(1);
  for (int i = 0; i < 2000; ++i) {
    std::string damaged = sound;
    damaged[bits() % damaged.size()] = static_cast<char>(bits());
    EXPECT_NO_THROW(error_of([&] { verify(*parse(damaged).graph); }));
  }
}

TEST_F(OnnxFiles, ExternalDataMustLieInTheModelsFolderAndFit) {
  const std::string elements("...\0\0\200?\0\0\0@", 11);
  write("model/weights", elements);
  write("outside", elements);
  const auto read = [&](std::string_view location, std::string_view offset) {
    return read_onnx(write("model/m.onnx",
                           serialized(adding(fmt::format(
                               "data_type: 1 dims: 2 data_location: 1 external_data {{ key: 'location' value: '{}' }}"
                               "external_data {{ key: 'offset' value: '{}' }}",
                               location, offset)))));
  };
  const Model model = read("weights", "3");
  EXPECT_TRUE(is_identical(run(model, pair(0, 0)), pair(1, 2)));
  EXPECT_EQ(model.files.size(), 2);
  EXPECT_THAT(error_of([&] { read("../outside", "3"); }), HasSubstr("outside"));
  EXPECT_THAT(error_of([&] { read("weights", "4"); }), HasSubstr("weights"));
  EXPECT_THAT(error_of([&] { read("weights", "-1"); }), HasSubstr("offset is '-1'"));
}

TEST_F(OnnxFiles, OtherOutputsCutOffUnsupportedOps) {
  const std::filesystem::path path = write("m.onnx", serialized(R"(
      node { op_type: "Neg" input: "x" output: "a" } node { op_type: "ZipMap" input: "a" output: "y" })"));
  EXPECT_TRUE(is_identical(run(read_model(path, {.outputs = {"a"}}), pair(1, 2)), pair(-1, -2)));
}

TEST_F(OnnxFiles, ValuesSurviveWritingAndReading) {
  const Tensor large = random_tensor({3, 1000}, 1, DType::f16);
  write_onnx_value({"large", large}, folder_ / "t.pb");
  const OnnxValue tensor = read_onnx_value(folder_ / "t.pb");
  EXPECT_EQ(tensor.name, "large");
  EXPECT_TRUE(is_identical(tensor.tensor, large));

  const Tensor list = as_tensor(TensorList(std::vector{pair(1, 2), Tensor::scalar(3.0F)}), DType::f32);
  write_onnx_value({"", list}, folder_ / "list.pb");
  const Tensor back = read_onnx_value(folder_ / "list.pb", list.type()).tensor;
  ASSERT_EQ(back.list().length(), 2);
  EXPECT_TRUE(is_identical(back.list()[0], pair(1, 2)));
  EXPECT_TRUE(is_identical(back.list()[1], Tensor::scalar(3.0F)));
}

TEST_F(OnnxFiles, TheWriterKeepsPortsNamesAndLabels) {
  const Model source = parse_model(R"(graph(%x: f32[batch,2], %bias: f32[] = 0.5) {
      %sum = Add(%x, %bias) names("inner") from("adder", "AddV2")
      %y = Swish(%sum) from("gate", "Swish")
      Check(Less(%bias, 1.0); message="too large") from("guard", "Assert")
      return %y port("first"), %y port("second"), %x port("x") })");
  EXPECT_THAT(write_onnx(source, folder_ / "m.onnx"), ElementsAre(HasSubstr("'guard' is left out")));

  const Model model = read_onnx(folder_ / "m.onnx");
  std::vector<std::string> ports, nodes;
  for (const Port& port : model.outputs) ports.push_back(port.name);
  for (const Node* node : model.graph->nodes()) nodes.emplace_back(node->name());
  EXPECT_THAT(ports, ElementsAre("first", "second", "x"));
  EXPECT_THAT(nodes, ElementsAre("adder", "gate_1", "gate", "second"));
  EXPECT_THAT(model.graph->nodes()[0]->output()->names, ElementsAre("inner"));
  EXPECT_EQ(to_string(model.graph->inputs()[0]->type()), "f32[batch,2]");
  EXPECT_TRUE(is_identical(model.inputs[1].fallback, Tensor::scalar(0.5F)));
}

TEST_F(OnnxFiles, TheWriterRefusesByNodeName) {
  const Model model =
      parse_model(R"(graph(%x: f32[2]) { %y = Bitcast(%x; to=i32) from("bits", "Bitcast") return %y })");
  EXPECT_THAT(error_of([&] { write_onnx(model, folder_ / "m.onnx"); }), HasSubstr("'bits'"));
}

TEST_F(OnnxFiles, TheWriterKeepsADeclaredRankAndRefusesOptionalPorts) {
  const Model open = parse(serialized(R"(node { op_type: "Identity" input: "x" output: "y" }
      input { name: "any" type { tensor_type { elem_type: 1 } } } node { op_type: "Neg" input: "any" output: "z" }
      output { name: "z" type { tensor_type { elem_type: 1 shape { dim { dim_param: "n" } } } } })"));
  EXPECT_THAT(write_onnx(open, folder_ / "m.onnx"), ElementsAre(HasSubstr("the rank of 'any' is unknown")));
  EXPECT_EQ(to_string(read_onnx(folder_ / "m.onnx").outputs[1].declared_shape), "[n]");

  const Model optional = parse(serialized(R"(node { op_type: "Optional" input: "x" output: "y" })"));
  EXPECT_THAT(error_of([&] { write_onnx(optional, folder_ / "m.onnx"); }), HasSubstr("such as 'y'"));
}

}  // namespace
}  // namespace assay
