// Runs the cases in tests/passes/*.ir:
//
//   case "title" passes(a, b) feed(%n = 0) feed(%n = 3, %x = [1, 2])
//   before(inputs) { ... }
//   after(inputs) { ... }      # left out if nothing may change
//
// In place of `after`, `removes(List)` behind the passes says only that no op with that word in its name is left.
// Each feed is one run of both graphs, which must agree, if only in failing. An input that a feed leaves out gets its
// default, else seeded numbers.

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "core/text_ir.h"
#include "core/text_ir/scanner.h"
#include "passes/pipeline.h"
#include "runtime/interpreter.h"
#include "tests/core/op_test.h"

namespace assay {
namespace {

using Feed = std::map<std::string, std::string>;

struct Case {
  std::string title;
  PassOptions options;
  std::string removed;
  std::vector<Feed> feeds;
  std::string before, after;
};

Case parse_heading(const std::string& line) {
  text_ir::Scanner scanner(line);
  Case result;
  scanner.expect_word("case");
  result.title = scanner.quoted();
  scanner.expect("passes(");
  result.options.passes.clear();
  scanner.list_until(")", [&] { result.options.passes += std::string(scanner.word()) + ","; });
  result.options.passes.pop_back();
  if (scanner.accept("removes(")) {
    result.removed = scanner.word();
    scanner.expect(")");
  }
  while (scanner.accept("feed(")) {
    Feed& feed = result.feeds.emplace_back();
    scanner.list_until(")", [&] {
      scanner.expect("%");
      const std::string name(scanner.word());
      scanner.expect("=");
      feed[name] = to_text(text_ir::parse_literal(scanner));
    });
  }
  scanner.expect_end();
  if (result.feeds.empty()) result.feeds.emplace_back();
  return result;
}

std::vector<Case> read_cases(const std::filesystem::path& path) {
  std::vector<Case> cases;
  std::string preamble;
  std::string* section = &preamble;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("case ")) {
      cases.push_back(parse_heading(line));
      section = &cases.back().before;
      continue;
    }
    if (line.starts_with("after(")) section = &cases.back().after;
    if (line.starts_with("before(") || line.starts_with("after(")) line.replace(0, line.find('('), "graph");
    *section += line + "\n";
  }
  return cases;
}

/// A copy whose order of nodes follows from its structure alone, with no origins.
std::unique_ptr<Graph> canonical(const Graph& graph) {
  auto result = std::make_unique<Graph>();
  std::map<const Value*, Value*> copies;
  std::map<const Node*, Node*> node_copies;
  for (const Value* input : graph.inputs()) (copies[input] = result->add_input(input->fact))->names = input->names;
  std::function<Node*(const Node*)> copy_node;
  const auto copy_values = [&](const Values& values) {
    Values list;
    for (const Value* value : values) {
      if (value->producer()) copies[value] = copy_node(value->producer())->output(value->position());
      if (!copies.contains(value)) copies[value] = result->add_copy(*value);
      list.push_back(copies[value]);
    }
    return list;
  };
  copy_node = [&](const Node* node) {
    if (node_copies.contains(node)) return node_copies[node];
    Node* copy = result->add_copy(*node, copy_values(node->inputs()));
    copy->origins.clear();
    for (auto& region : copy->regions) region = canonical(*region);
    return node_copies[node] = copy;
  };
  result->set_outputs(copy_values(graph.outputs()));
  for (const Node* node : graph.nodes()) copy_node(node);
  result->reinfer_all(/*tolerant=*/true);
  return result;
}

std::vector<Tensor> make_inputs(const Model& model, const Feed& feed) {
  std::vector<Tensor> inputs;
  for (const Value* input : model.graph->inputs()) {
    const Port& port = model.inputs[input->position()];
    Dims dims;
    for (const Dim dim : input->shape().dims()) dims.push_back(dim.is_known() ? dim.value() : 2 + std::ssize(dims));
    const Tensor seeded = random_tensor(dims, inputs.size(), input->dtype(), is_float(input->dtype()) ? -4 : 0, 4);
    const Tensor unfed = port.fallback ? port.fallback : seeded;
    inputs.push_back(feed.contains(port.name) ? parse_tensor(feed.at(port.name)).cast(input->dtype()) : unfed);
  }
  return inputs;
}

void expect_same_results(const Graph& before, const Graph& after, std::span<const Tensor> inputs, bool is_exact) {
  std::vector<Tensor> want, got;
  const std::string want_error = error_of([&] { want = Interpreter().run(before, inputs); });
  const std::string got_error = error_of([&] { got = Interpreter().run(after, inputs); });
  ASSERT_EQ(got_error.empty(), want_error.empty()) << want_error << got_error;
  for (size_t i = 0; i < want.size(); ++i) {
    EXPECT_TRUE(is_exact ? is_identical(got[i], want[i]) : is_close(got[i], want[i], 1e-5, 1e-5)) << "output " << i;
  }
}

void run_case(const Case& test) {
  const Model before = parse_model(test.before);
  const std::unique_ptr<Graph> graph = before.graph->clone();
  const PassReport report = run_passes(*graph, test.options);
  verify(*graph);
  if (!test.removed.empty()) {
    EXPECT_EQ(to_text(*graph).find(test.removed), std::string::npos) << to_text(*graph);
  } else if (!test.after.empty()) {
    EXPECT_EQ(to_text(*canonical(*graph)), to_text(*canonical(*parse_model(test.after).graph)));
  } else {
    EXPECT_EQ(report.rewrites, 0) << to_text(*graph);
    return;
  }
  EXPECT_EQ(run_passes(*graph, test.options).rewrites, 0) << "a second run changed the graph";

  bool is_exact = true;
  const std::vector<Pass> passes = select_passes(test.options);
  for (size_t i = 0; i < passes.size(); ++i) {
    for (const Rule& rule : passes[i].rules)
      is_exact &= report.passes[i].rewrites == 0 || rule.numerics == Numerics::bit_exact;
  }
  for (const Feed& feed : test.feeds) expect_same_results(*before.graph, *graph, make_inputs(before, feed), is_exact);
  const std::vector<Tensor> first = make_inputs(before, test.feeds[0]);
  EXPECT_EQ(error_of([&] { Interpreter().run(*graph, first); }), "") << "the first feed must be a valid one";
}

std::vector<std::string> case_files() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator("tests/passes")) {
    if (entry.path().extension() == ".ir") names.push_back(entry.path().stem());
  }
  return names;
}

class PassCases : public testing::TestWithParam<std::string> {};

TEST_P(PassCases, Hold) {
  const std::vector<Case> cases = read_cases("tests/passes/" + GetParam() + ".ir");
  ASSERT_FALSE(cases.empty());
  for (const Case& test : cases) {
    SCOPED_TRACE(test.title);
    EXPECT_EQ(error_of([&] { run_case(test); }), "");
  }
}

INSTANTIATE_TEST_SUITE_P(Files, PassCases, testing::ValuesIn(case_files()),
                         [](const auto& file) { return file.param; });

}  // namespace
}  // namespace assay
