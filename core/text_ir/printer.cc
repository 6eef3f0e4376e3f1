#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "core/text_ir.h"
#include "core/text_ir/scanner.h"

namespace assay {
namespace {

constexpr int64_t kMaxInlineElements = 16;

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte < ' ' || byte == 0x7f || c == '"' || c == '\\') {
      quoted += fmt::format("\\{:02x}", byte);
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

template <class Items, class Describe>
std::string join(const Items& items, const Describe& describe, const char* comma = ", ") {
  std::string text;
  const char* separator = "";
  for (const auto& item : items) text += std::exchange(separator, comma) + describe(item);
  return text;
}

std::string dim_text(Dim dim) {
  if (dim.is_unknown()) return "?";
  const std::string text = dim.label().value_or(to_string(dim));
  const bool is_name = !text.empty() && text[0] > '9' && std::ranges::all_of(text, text_ir::is_word_character);
  return dim.is_known() || is_name ? text : quote(text);
}

std::string type_text(const Type& type) {
  const std::string dims = type.shape.has_rank() ? join(type.shape.dims(), dim_text, ",") : "*";
  const std::string tensor = fmt::format("{}[{}]", type.dtype, dims);
  return type.is_list ? "list<" + tensor + ">" : tensor;
}

std::string attribute_text(const Attribute& attribute) {
  struct {
    std::string operator()(int64_t number) const { return fmt::format("{}", number); }
    std::string operator()(double number) const {
      const std::string text = fmt::format("{}", number);
      return text.find_first_of(".en") == text.npos ? text + ".0" : text;
    }
    std::string operator()(const std::string& text) const { return quote(text); }
    std::string operator()(const Dims& numbers) const { return to_string(numbers); }
    std::string operator()(DType dtype) const { return to_string(dtype); }
  } const value_text;
  return fmt::format("{}={}", attribute.name, std::visit(value_text, attribute.value));
}

std::string names_text(const Value& value) {
  return value.names.empty() ? "" : " names(" + join(value.names, quote) + ")";
}

std::string port_text(const Port& port) {
  return " port(" + quote(port.name) + (port.aliases.empty() ? "" : ", " + join(port.aliases, quote)) + ")";
}

std::string origin_text(const Origin& origin) {
  const std::string attributes = origin.attributes.empty() ? "" : ", " + quote(origin.attributes);
  return fmt::format(" from({}, {}{})", quote(origin.name), quote(origin.op), attributes);
}

bool is_inline(const Value& value) {
  return value.is_constant() && value.names.empty() && !value.is_compressed &&
         value.known()->size() <= kMaxInlineElements;
}

/// Prints one graph. `model` is null for a region.
class Printer {
 public:
  Printer(const Graph& graph, const Model* model, int depth, int64_t& next_label, std::string& out)
      : graph_(graph),
        model_(model),
        indent_(2 * depth + 2, ' '),
        labels_(graph.value_capacity(), -1),
        next_label_(next_label),
        out_(out) {}

  void print() {
    out_ += "(" + join(graph_.inputs(), [&](const Value* input) { return input_text(*input); }) + ") {\n";
    for (const Node* node : graph_.nodes()) print_node(*node);

    print_constants(graph_.outputs());
    size_t position = 0;
    const std::string results = join(graph_.outputs(), [&](const Value* output) {
      return operand(output) + (model_ ? port_text(model_->outputs[position++]) : "");
    });
    out_ += indent_ + "return " + results + "\n" + indent_.substr(2) + "}";
  }

 private:
  std::string define(const Value* value) {
    labels_[value->id()] = next_label_++;
    return fmt::format("%{}", labels_[value->id()]);
  }

  std::string operand(const Value* value) const {
    return is_inline(*value) ? to_text(*value->known()) : fmt::format("%{}", labels_[value->id()]);
  }

  std::string input_text(const Value& input) {
    const Port* port = model_ ? &model_->inputs[input.position()] : nullptr;
    const std::string fallback = port && port->fallback ? " = " + to_text(port->fallback) : "";
    return define(&input) + ": " + type_text(input.type()) + fallback + names_text(input) +
           (port ? port_text(*port) : "");
  }

  void print_constants(const Values& operands) {
    for (const Value* value : operands) {
      if (!value->is_constant() || is_inline(*value) || labels_[value->id()] >= 0) continue;
      fmt::format_to(std::back_inserter(out_), "{}{} = {}{}{}\n", indent_, define(value), to_text(*value->known()),
                     names_text(*value), value->is_compressed ? " compressed" : "");
    }
  }

  void print_node(const Node& node) {
    print_constants(node.inputs());
    const bool has_outputs = !node.outputs().empty();
    out_ += indent_;
    if (has_outputs) out_ += join(node.outputs(), [&](const Value* output) { return define(output); }) + " = ";
    fmt::format_to(std::back_inserter(out_), "{}({}{})", node.op().name,
                   join(node.inputs(), [&](const Value* input) { return operand(input); }),
                   node.attrs.empty() ? "" : "; " + join(node.attrs, attribute_text));
    if (has_outputs) out_ += " -> ";
    out_ += join(node.outputs(), [](const Value* output) { return type_text(output->type()) + names_text(*output); });
    for (const auto& origin : node.origins) out_ += origin_text(*origin);
    for (const auto& region : node.regions) {
      out_ += ' ';
      Printer(*region, nullptr, static_cast<int>(indent_.size()) / 2, next_label_, out_).print();
    }
    out_ += '\n';
  }

  const Graph& graph_;
  const Model* model_;
  std::string indent_;
  std::vector<int64_t> labels_;
  int64_t& next_label_;
  std::string& out_;
};

std::string print(std::string text, const Graph& graph, const Model* model) {
  int64_t next_label = 0;
  text += "graph";
  Printer(graph, model, 0, next_label, text).print();
  text += '\n';
  return text;
}

}  // namespace

std::string to_text(const Model& model) {
  return print(fmt::format("{} {}\n", text_ir::kMagic, text_ir::kVersion), *model.graph, &model);
}

std::string to_text(const Graph& graph) { return print("", graph, nullptr); }

}  // namespace assay
