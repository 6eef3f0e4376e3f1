#include <unordered_map>

#include "core/limits.h"
#include "core/text_ir.h"
#include "core/text_ir/scanner.h"

namespace assay {
namespace {

using text_ir::Scanner;

constexpr int kMaxCallDepth = 200;

/// A graph that is being read.
struct Scope {
  Graph& graph;
  Scope* parent = nullptr;
  /// The outer values that the regions of one node use. Each region takes them all, after the inputs that it declares.
  Values* captured = nullptr;
  int depth = 0;
  size_t declared_inputs = 0;
  std::unordered_map<std::string_view, Value*> labels;

  void add_captured_inputs() {
    for (size_t i = graph.inputs().size() - declared_inputs; i < captured->size(); ++i) {
      graph.add_input((*captured)[i]->fact);
    }
  }

  Value* find(std::string_view label) {
    if (const auto found = labels.find(label); found != labels.end()) return found->second;
    if (!parent) fail("%{} is not defined", label);
    captured->push_back(parent->find(label));
    add_captured_inputs();
    return labels[label] = graph.inputs().back();
  }
};

struct Call {
  const OpDef* op = nullptr;
  Values inputs;
  Attributes attrs;
};

/// What the text says about one output of a node.
struct Result {
  std::optional<Type> type;
  std::vector<std::string> names;
};

class Parser {
 public:
  Parser(Scanner& scanner, Labels labels) : scanner_(scanner), labels_(labels) {}

  Model parse() {
    if (scanner_.accept_word(text_ir::kMagic)) {
      const int64_t version = scanner_.integer();
      if (version != text_ir::kVersion) {
        fail("this is text IR version {}, but this build reads version {}", version, text_ir::kVersion);
      }
    }
    scanner_.expect_word("graph");
    model_.format = "text IR";
    Scope scope{*model_.graph};
    parse_graph(scope);
    scanner_.expect_end();
    return std::move(model_);
  }

 private:
  void parse_graph(Scope& scope) {
    scanner_.expect("(");
    scanner_.list_until(")", [&] { parse_input(scope); });
    scope.declared_inputs = scope.graph.inputs().size();
    scanner_.expect("{");
    while (!scanner_.accept_word("return")) parse_statement(scope);
    Values outputs;
    scanner_.list_until("}", [&] { outputs.push_back(parse_output(scope)); });
    scope.graph.set_outputs(std::move(outputs));
  }

  void parse_input(Scope& scope) {
    const std::string_view label = parse_label();
    scanner_.expect(":");
    const bool is_main = scope.parent == nullptr;
    Value* input = scope.graph.add_input(parse_type(is_main));
    const Tensor fallback = is_main && scanner_.accept("=") ? parse_fallback(input->type()) : Tensor();
    define(scope, label, input, parse_strings("names"));
    if (!is_main) return;
    model_.inputs.push_back(parse_port(label));
    model_.inputs.back().fallback = fallback;
  }

  Tensor parse_fallback(const Type& type) {
    Tensor fallback = text_ir::parse_literal(scanner_, type.dtype);
    if (type.is_list || fallback.dtype() != type.dtype || !type.shape.accepts(fallback.dims())) {
      fail("a default of type {} does not fit an input of type {}", fallback.type(), type);
    }
    return fallback;
  }

  Value* parse_output(Scope& scope) {
    const std::string_view label = scanner_.peek() == '%' ? parse_label() : "";
    Value* output = label.empty() ? parse_operand(scope, 0) : scope.find(label);
    if (!scope.parent) {
      model_.outputs.push_back(parse_port(label.empty() ? fmt::format("output{}", model_.outputs.size()) : label));
    }
    return output;
  }

  Port parse_port(std::string_view label) {
    const std::vector<std::string> names = parse_strings("port");
    if (names.empty()) return {std::string(label)};
    return {names[0], {names.begin() + 1, names.end()}};
  }

  void parse_statement(Scope& scope) {
    std::vector<std::string_view> labels;
    if (scanner_.peek() == '%') scanner_.list_until("=", [&] { labels.push_back(parse_label()); });
    if (at_call()) return parse_node(scope, labels);
    if (labels.size() != 1) scanner_.fail_expecting("an op or 'return'");
    Value* constant = scope.graph.add_constant(text_ir::parse_literal(scanner_));
    define(scope, labels[0], constant, parse_strings("names"));
    constant->is_compressed = scanner_.accept_word("compressed");
  }

  void parse_node(Scope& scope, std::span<const std::string_view> labels) {
    Call call = parse_call(scope, 0);
    std::vector<Result> results = parse_results();
    Origins origins = parse_origins();
    if (origins.empty() && labels_ == Labels::names && !labels.empty()) {
      origins.push_back(std::make_shared<Origin>(Origin{std::string(labels[0]), std::string(call.op->name), ""}));
    }
    Regions regions = parse_regions(scope, call.inputs);
    Node* node = add_node(scope, std::move(call), std::move(regions), std::move(origins));

    if (labels.size() != node->outputs().size() || results.size() > labels.size()) {
      fail("{} has {} outputs here, not {}", node->op().name, node->outputs().size(),
           std::max(labels.size(), results.size()));
    }
    results.resize(labels.size());
    for (size_t i = 0; i < labels.size(); ++i) {
      const Type& type = node->output(i)->type();
      if (const std::optional<Type>& stated = results[i].type) {
        if (stated->dtype != type.dtype || stated->is_list != type.is_list || !merge(stated->shape, type.shape)) {
          fail("%{} has type {}, not {}", labels[i], type, *stated);
        }
      }
      define(scope, labels[i], node->output(i), std::move(results[i].names));
    }
  }

  static Node* add_node(Scope& scope, Call call, Regions regions = {}, Origins origins = {}) {
    if (scope.graph.node_count() >= limits::kNodes) fail("a graph may have at most {} nodes", limits::kNodes);
    Node* node = within([&] { return place_of(*call.op, origins); },
                        [&] {
                          return scope.graph.add_node(*call.op, std::move(call.inputs), std::move(call.attrs),
                                                      std::move(regions));
                        });
    node->origins = std::move(origins);
    return node;
  }

  std::vector<Result> parse_results() {
    std::vector<Result> results;
    if (scanner_.accept("->")) {
      do {
        Type type = parse_type(false);
        results.push_back({std::move(type), parse_strings("names")});
      } while (scanner_.accept(","));
    } else if (std::vector<std::string> names = parse_strings("names"); !names.empty()) {
      results.push_back({std::nullopt, std::move(names)});
    }
    return results;
  }

  Origins parse_origins() {
    Origins origins;
    for (std::vector<std::string> fields; !(fields = parse_strings("from")).empty();) {
      if (fields.size() > 3) fail("from(...) takes a name, an op and attributes, but found {} strings", fields.size());
      fields.resize(3);
      origins.push_back(std::make_shared<Origin>(Origin{fields[0], fields[1], fields[2]}));
    }
    return origins;
  }

  /// Appends the values that the regions capture to `inputs`.
  Regions parse_regions(Scope& scope, Values& inputs) {
    Regions regions;
    std::vector<Scope> scopes;
    Values captured;
    while (scanner_.peek() == '(') {
      if (scope.depth == limits::kNesting) fail("regions nest more than {} deep", limits::kNesting);
      if (regions.size() == 2) fail("no op has more than two regions");
      regions.push_back(std::make_unique<Graph>());
      scopes.push_back({*regions.back(), &scope, &captured, scope.depth + 1});
      parse_graph(scopes.back());
    }
    for (Scope& inner : scopes) inner.add_captured_inputs();
    inputs.insert(inputs.end(), captured.begin(), captured.end());
    return regions;
  }

  bool at_call() { return scanner_.peek() >= 'A' && scanner_.peek() <= 'Z'; }

  Call parse_call(Scope& scope, int depth) {
    if (depth == kMaxCallDepth) fail("calls nest more than {} deep", kMaxCallDepth);
    const std::string_view name = scanner_.word();
    Call call{find_op(name)};
    if (!call.op) fail("there is no op named '{}'", name);
    scanner_.expect("(");
    if (scanner_.peek() != ')' && scanner_.peek() != ';') {
      do {
        call.inputs.push_back(parse_operand(scope, depth + 1));
      } while (scanner_.accept(","));
    }
    if (scanner_.accept(";")) {
      scanner_.list_until(")", [&] { parse_attribute(call); });
    } else {
      scanner_.expect(")");
    }
    return call;
  }

  Value* parse_operand(Scope& scope, int depth) {
    if (scanner_.peek() == '%') return scope.find(parse_label());
    if (!at_call()) return scope.graph.add_constant(text_ir::parse_literal(scanner_));
    const Node* node = add_node(scope, parse_call(scope, depth));
    if (node->outputs().size() != 1) fail("{} cannot be nested, since it has not one output", node->op().name);
    return node->output();
  }

  void parse_attribute(Call& call) {
    const std::string_view written = scanner_.word();
    const std::string_view name = call.op->find_attribute(written);
    if (name.empty()) fail("{} has no attribute '{}'", call.op->name, written);
    if (call.attrs.has(name)) fail("the attribute '{}' is given twice", name);
    scanner_.expect("=");
    call.attrs.set({name, parse_attribute_value()});
  }

  Attribute::Value parse_attribute_value() {
    if (scanner_.peek() == '"') return scanner_.quoted();
    if (scanner_.peek() == '[') return scanner_.integers();
    const std::string_view word = scanner_.word();
    if (const auto integer = text_ir::to_number<int64_t>(word)) return *integer;
    if (const auto real = text_ir::to_number<double>(word)) return *real;
    if (const auto dtype = parse_dtype(word)) return *dtype;
    if (word == "true" || word == "false") return int64_t{word == "true"};
    return std::string(word);
  }

  /// Only the model's inputs make symbols. Elsewhere a label is a comment, since inference finds the length again.
  Type parse_type(bool makes_symbols) {
    Type type;
    type.is_list = scanner_.accept_word("list");
    if (type.is_list) scanner_.expect("<");
    type.dtype = scanner_.dtype();
    scanner_.expect("[");
    if (!scanner_.accept("*]")) {
      std::vector<Dim> dims;
      scanner_.list_until("]", [&] { dims.push_back(parse_dim(makes_symbols)); });
      if (dims.size() > limits::kRank) fail("a rank of {} is above the limit of {}", dims.size(), limits::kRank);
      type.shape = std::move(dims);
    }
    if (type.is_list) scanner_.expect(">");
    return type;
  }

  Dim parse_dim(bool makes_symbols) {
    if (scanner_.accept("?")) return Dim::unknown();
    if (scanner_.peek() != '"' && scanner_.peek() <= '9') {
      const int64_t length = scanner_.integer();
      if (length < 0) fail("a length cannot be {}; write ? for an unknown one", length);
      return length;
    }
    const std::string label = scanner_.peek() == '"' ? scanner_.quoted() : std::string(scanner_.word());
    return makes_symbols ? Dim::symbol(label) : Dim::unknown();
  }

  std::string_view parse_label() {
    scanner_.expect("%");
    return scanner_.word();
  }

  /// `keyword("a", "b")`, if that comes next.
  std::vector<std::string> parse_strings(std::string_view keyword) {
    std::vector<std::string> strings;
    if (!scanner_.accept_word(keyword)) return strings;
    scanner_.expect("(");
    scanner_.list_until(")", [&] { strings.push_back(scanner_.quoted()); });
    return strings;
  }

  void define(Scope& scope, std::string_view label, Value* value, std::vector<std::string> names) const {
    if (!scope.labels.emplace(label, value).second) fail("%{} is defined twice", label);
    if (names.empty() && labels_ == Labels::names) names.emplace_back(label);
    value->names = std::move(names);
  }

  Scanner& scanner_;
  Labels labels_;
  Model model_;
};

}  // namespace

Model parse_model(std::string_view text, Labels labels) {
  Scanner scanner(text);
  return within([&] { return scanner.place(); }, [&] { return Parser(scanner, labels).parse(); });
}

}  // namespace assay
