// What OpenVINO's own serializer never writes: the forms of older converters, and broken files.
// tests/e2e/test_openvino.py compares each layer with OpenVINO itself.

#include "formats/openvino/openvino.h"

#include "core/text_ir.h"
#include "formats/files.h"
#include "formats/staged_output.h"
#include "runtime/interpreter.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

// The XML of a net or a body. Layers have the ids 0, 1, 2..., and each input is the first output of a layer.
class Xml {
 public:
  Xml& layer(std::string_view type, const Dims& inputs, std::string_view data = "", std::string_view inner = "",
             int outputs = 1) {
    std::string input_ports, output_ports;
    for (size_t port = 0; port < inputs.size(); ++port) {
      input_ports += fmt::format("<port id='{}'/>", port);
      edges_ +=
          fmt::format("<edge from-layer='{}' from-port='100' to-layer='{}' to-port='{}'/>", inputs[port], count_, port);
    }
    for (int port = 0; port < outputs; ++port) output_ports += fmt::format("<port id='{}'/>", 100 + port);
    layers_ += fmt::format(
        "<layer id='{0}' name='n{0}' type='{1}' version='opset8'><data "
        "{2}/>{3}<input>{4}</input><output>{5}</output></layer>",
        count_++, type, data, inner, input_ports, output_ports);
    return *this;
  }
  Xml& parameter(std::string_view type, std::string_view shape) {
    return layer("Parameter", {}, fmt::format("element_type='{}' shape='{}'", type, shape));
  }
  Xml& result(int64_t input) { return layer("Result", {input}, "", "", 0); }

  std::string in(std::string_view tag, std::string_view attributes = "") const {
    return fmt::format("<{0} {1}><layers>{2}</layers><edges>{3}</edges></{0}>", tag, attributes, layers_, edges_);
  }
  std::string net(int version = 11) const { return in("net", fmt::format("version='{}'", version)); }

 private:
  std::string layers_, edges_;
  int count_ = 0;
};

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

Tensor floats(std::string_view text) { return parse_tensor(text, DType::f32); }

class OpenVino : public testing::Test {
 protected:
  Model read(const std::string& xml, const std::string& bin = "", const ReadOptions& options = {}) {
    write_file(path_, xml);
    write_file(std::filesystem::path(path_).replace_extension(".bin"), bin);
    return read_openvino(path_, options);
  }
  static Tensor run(const Model& model, const std::vector<Tensor>& inputs) {
    return Interpreter().run(*model.graph, inputs)[0];
  }

  StagedOutput folder_{testing::TempDir() + "model.xml"};
  std::filesystem::path path_ = folder_.path();
};

// Adds up the pieces of its first input, from its second on.
std::string running_sum(std::string_view input_slicing, std::string_view output_slicing) {
  const std::string body = Xml().parameter("f32", "?").parameter("f32", "?").layer("Add", {0, 1}).result(2).in("body");
  const std::string maps = fmt::format(
      "<port_map><output external_port_id='2' internal_layer_id='3' {}/><input external_port_id='1' "
      "internal_layer_id='1'/>"
      "<input external_port_id='0' internal_layer_id='0' {}/></port_map>"
      "<back_edges><edge from-layer='3' to-layer='1'/></back_edges>",
      output_slicing, input_slicing);
  return Xml()
      .parameter("f32", "1,?")
      .parameter("f32", "1,1")
      .layer("TensorIterator", {0, 1}, "", maps + body)
      .result(2)
      .net(10);
}

TEST_F(OpenVino, PortMapsSliceAndJoin) {
  const char* const cases[][3] = {
      {"axis='1'", "axis='1'", "[[1, 3, 7, 15]]"},
      {"axis='-1' start='0' end='4'", "", "[[15]]"},
      {"axis='1' start='-1' end='0' stride='-1'", "axis='1' start='-1' end='0' stride='-1'", "[[15, 14, 12, 8]]"},
      {"axis='1' start='1' end='-2'", "axis='0'", "[[2], [6]]"},
      {"axis='1' stride='2' part_size='2'", "axis='1' stride='2' part_size='2'", "[[1, 2, 5, 10]]"},
      {"axis='1' start='-1' end='0' stride='-2' part_size='2'", "axis='1'", "[[4, 8, 5, 10]]"},
      {"", "axis='0' start='0' end='2'", "[[1, 2, 4, 8], [2, 4, 8, 16]]"},
  };
  for (const auto& [input, output, want] : cases) {
    const Model model = read(running_sum(input, output));
    EXPECT_TRUE(is_identical(run(model, {floats("[[1, 2, 4, 8]]"), floats("[[0]]")}), floats(want))) << input;
  }
}

TEST_F(OpenVino, LoopWithoutLimitGivesTheLastValueOfAnUncarriedResult) {
  const std::string body = Xml()
                               .parameter("i32", "1")
                               .parameter("i32", "")
                               .layer("Less", {0, 1})
                               .layer("Multiply", {0, 0})
                               .result(2)
                               .result(3)
                               .in("body");
  const std::string map =
      "<port_map><input external_port_id='-1' internal_layer_id='0' purpose='current_iteration'/>"
      "<input external_port_id='2' internal_layer_id='1'/><output external_port_id='3' internal_layer_id='5'/>"
      "<output external_port_id='-1' internal_layer_id='4' purpose='execution_condition'/></port_map>";
  const Model model = read(Xml()
                               .parameter("i64", "1")
                               .parameter("boolean", "")
                               .parameter("i32", "")
                               .layer("Loop", {0, 1, 2}, "", map + body)
                               .result(3)
                               .net());
  const auto last_square = [&](int64_t trips) {
    return run(model, {Tensor::i64s({trips}), Tensor::scalar(true), Tensor::scalar(5)});
  };
  EXPECT_TRUE(is_identical(last_square(-1), parse_tensor("[25]:i32")));
  EXPECT_TRUE(is_identical(last_square(3), parse_tensor("[4]:i32")));
}

TEST_F(OpenVino, LoopWithAnUncarriedResultKeepsItsConstantTripCount) {
  const std::string loop =
      "<port_map><input external_port_id='-1' internal_layer_id='0' purpose='current_iteration'/>"
      "<output external_port_id='2' internal_layer_id='2'/></port_map>" +
      Xml().parameter("i32", "").layer("Multiply", {0, 0}).result(1).in("body");
  const std::string xml = Xml()
                              .layer("Const", {}, "element_type='i64' shape='' offset='0' size='8'")
                              .layer("Const", {}, "element_type='boolean' shape='' offset='8' size='1'")
                              .layer("Loop", {0, 1}, "", loop)
                              .result(2)
                              .net();
  EXPECT_TRUE(is_identical(run(read(xml, std::string("\4\0\0\0\0\0\0\0\1", 9)), {}), parse_tensor("9:i32")));
}

TEST_F(OpenVino, IfTakesBothNumberingsOfItsOutputs) {
  const auto branch = [](const std::string& side, std::string_view type, int port) {
    return fmt::format(
               "<{0}_port_map><input external_port_id='1' internal_layer_id='0'/><output external_port_id='{1}' "
               "internal_layer_id='2'/></{0}_port_map>",
               side, port) +
           Xml().parameter("f32", "...").layer(type, {0}).result(1).in(side + "_body");
  };
  const Model model = read(Xml()
                               .parameter("boolean", "1")
                               .parameter("f32", "")
                               .layer("If", {0, 1}, "", branch("then", "sqrt", 0) + branch("else", "NEGATIVE", 2))
                               .result(2)
                               .net());
  EXPECT_TRUE(is_identical(run(model, {parse_tensor("[true]"), floats("4")}), floats("2")));
  EXPECT_TRUE(is_identical(run(model, {parse_tensor("[false]"), floats("4")}), floats("-4")));
}

TEST_F(OpenVino, CompressedConstantAtAnOddOffset) {
  const std::string xml =
      Xml()
          .layer("Const", {}, "element_type='f16' shape='2' offset='1' size='4'")
          .layer("Convert", {0}, "destination_type='f32'", "<rt_info><attribute name='decompression'/></rt_info>")
          .result(1)
          .net();
  const Model model = read("\xEF\xBB\xBF" + xml + "\r\n", std::string("x\0\x3c\0\xc0", 5));
  EXPECT_TRUE(is_identical(run(model, {}), floats("[1, -2]")));
  EXPECT_TRUE(model.graph->outputs()[0]->producer()->input(0)->is_compressed);
}

TEST_F(OpenVino, Version10ChangesTheTypesOfPorts) {
  const Model model =
      read(Xml().parameter("f16", "2").layer("Less", {0, 0}).layer("ShapeOf", {0}).result(1).result(2).net(10));
  EXPECT_EQ(model.graph->inputs()[0]->dtype(), DType::f32);
  EXPECT_EQ(model.graph->outputs()[0]->dtype(), DType::f32);
  EXPECT_EQ(model.graph->outputs()[1]->dtype(), DType::i32);
  EXPECT_EQ(model.outputs[1].name, "n2");
}

TEST_F(OpenVino, ChosenOutputsLeaveUnsupportedLayersBehind) {
  const std::string xml = Xml().parameter("f32", "").layer("Abs", {0}).layer("DetectionOutput", {1}).result(2).net();
  EXPECT_TRUE(is_identical(run(read(xml, "", {.outputs = {"n1"}}), {floats("-3")}), floats("3")));
}

TEST_F(OpenVino, AShapeThatIsAskedForGivesTheRank) {
  const std::string xml =
      Xml().parameter("f32", "...").layer("ShuffleChannels", {0}, "axis='-1' group='2'").result(1).net();
  EXPECT_TRUE(
      is_identical(run(read(xml, "", {.shapes = {{"n0", {-1}}}}), {floats("[1, 2, 3, 4]")}), floats("[1, 3, 2, 4]")));
}

TEST_F(OpenVino, BrokenFilesAreNamedErrors) {
  const std::string good = Xml()
                               .parameter("f32", "2")
                               .layer("Const", {}, "element_type='f32' shape='1' offset='0' size='4'")
                               .layer("Add", {0, 1}, "auto_broadcast='numpy'")
                               .layer("Abs", {2})
                               .result(3)
                               .net();
  const std::pair<std::string, std::string> cases[] = {
      {good.substr(0, 200), "not well-formed"},
      {replaced(good, "version='11'", "version='7'"), "IR version 7"},
      {replaced(replaced(good, "Abs", "Foo"), "Add", "Bar"), "Bar"},
      {replaced(replaced(good, "Abs", "Foo"), "Add", "Bar"), "Foo"},
      {replaced(good, "opset8", "mine"), "mine"},
      {replaced(good, "auto_broadcast=", "colour="), "'colour' is not supported\n  at Add 'n2'"},
      {replaced(good, "numpy", "none"), "does not fit"},
      {replaced(good, "Abs", "Add"), "input 1 is missing"},
      {replaced(good, "'Add'", "'Abs'"), "input 1 is not supported"},
      {replaced(good, "offset='0'", "offset='1'"), "model.bin"},
      {replaced(good, "offset='0'", "offset='-4'"), "model.bin"},
      {replaced(good, "shape='1'", "shape='1000000,1000000'"), "too few"},
      {replaced(good, "from-layer='0'", "from-layer='3'"), "depends on itself"},
      {replaced(good, "from-layer='0'", "from-layer='9'"), "no layer with the id 9"},
      {replaced(good, "to-port='1'", "to-port='0'"), "two edges"},
      {replaced(good, "<layer id='1'", "<layer id='0'"), "two layers"},
      {replaced(good, "<layers>", "<pre-process/><layers>"), "pre-process"},
      {running_sum("axis='1' stride='0'", ""), "stride 0"},
      {replaced(running_sum("", ""), "external_port_id='1'", "external_port_id='-1'"), "no value"},
  };
  for (const auto& broken : cases) {
    const std::string error = error_of([&] { read(broken.first, "abcd"); });
    EXPECT_NE(error.find(broken.second), std::string::npos) << error;
    EXPECT_NE(error.find("model.xml"), std::string::npos) << error;
  }
}

TEST_F(OpenVino, LongChainsNeedNoRecursion) {
  Xml chain;
  chain.parameter("f32", "");
  for (int i = 0; i < 30'001; ++i) chain.layer("Negative", {i});
  write_openvino(read(chain.result(30'001).net()), path_);
  EXPECT_TRUE(is_identical(run(read_openvino(path_), {floats("3")}), floats("-3")));
}

TEST_F(OpenVino, WriterKeepsPortNamesAndNotesWhatItDrops) {
  Model model = parse_model(R"(graph(%x: f32[n], %k: f32[] = 2) {
    Check(Less(%k, 9.0); message="too large")
    %y = Mul(%x, %k)
    return %y port("a,<b>\22&"), %y port("twin"), %x port("echo")
  })");
  EXPECT_EQ(write_openvino(model, path_).size(), 2);
  const Model copy = read_openvino(path_);
  for (size_t i = 0; i < 2; ++i) EXPECT_EQ(copy.inputs[i].name, model.inputs[i].name);
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(copy.outputs[i].name, model.outputs[i].name);
  EXPECT_TRUE(is_identical(copy.inputs[1].fallback, floats("2")));
  EXPECT_TRUE(is_identical(run(copy, {floats("[1, 2]"), floats("3")}), floats("[3, 6]")));
}

TEST_F(OpenVino, WriterRefusesByName) {
  const Model model = parse_model(R"(graph(%x: f32[3]) { %running = CumProd(%x, 0) return %running })", Labels::names);
  EXPECT_EQ(error_of([&] { write_openvino(model, path_); }),
            "OpenVINO IR cannot express CumProd\n  at CumProd 'running'");
}

}  // namespace
}  // namespace assay
