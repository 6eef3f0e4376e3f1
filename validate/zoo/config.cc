#include "validate/zoo/config.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>

#include "formats/files.h"
#include "formats/paths.h"
#include "validate/option_values.h"

namespace assay {
namespace {

/// A key with its value.
struct Field {
  [[noreturn]] void fail_as_not(std::string_view kind) const { fail("line {}: '{}' must be {}", line(), key, kind); }
  int line() const { return static_cast<int>(node->source().begin.line); }

  double number() const {
    const std::optional<double> value = node->is_number() ? node->value<double>() : std::nullopt;
    if (!value || !std::isfinite(*value) || *value < 0) fail_as_not("a number that is not negative");
    return *value;
  }
  int64_t count() const {
    if (!node->is_integer() || node->as_integer()->get() < 1) fail_as_not("a whole number above 0");
    return node->as_integer()->get();
  }
  std::string text() const {
    if (!node->is_string() || node->as_string()->get().empty()) fail_as_not("a text in quotes");
    return node->as_string()->get();
  }
  Dims dims() const {
    const toml::array* array = node->as_array();
    if (array == nullptr || !(array->empty() || array->is_homogeneous<int64_t>()))
      fail_as_not("a shape such as [1, 3, 224, 224]");
    Dims lengths;
    for (const toml::node& length : *array) lengths.push_back(length.as_integer()->get());
    return lengths;
  }
  /// In the order of the file.
  std::vector<Field> members() const {
    if (!node->is_table()) fail_as_not("a table");
    std::vector<Field> fields;
    for (const auto& [name, value] : *node->as_table()) fields.push_back({std::string(name.str()), &value});
    std::stable_sort(fields.begin(), fields.end(), [](const Field& a, const Field& b) { return a.line() < b.line(); });
    return fields;
  }

  std::string key;
  const toml::node* node;
};

/// One table's rtol and atol belong together: the one that it leaves out is 0.
std::optional<Tolerance> tolerance_in(const Field& table) {
  std::optional<double> rtol, atol;
  for (const Field& field : table.members()) {
    if (field.key == "rtol" || field.key == "atol") (field.key == "rtol" ? rtol : atol) = field.number();
  }
  return tolerance_of(rtol, atol);
}

void set_output_tolerances(const Field& outputs, CaseSettings& settings) {
  for (const Field& output : outputs.members()) {
    for (const Field& field : output.members()) {
      if (field.key != "rtol" && field.key != "atol")
        fail("line {}: unknown key '{}': an output takes rtol and atol", field.line(), field.key);
    }
    const std::optional<Tolerance> tolerance = tolerance_in(output);
    if (!tolerance) output.fail_as_not("a table with rtol or atol");
    settings.options.tensor_tolerances[output.key] = *tolerance;
  }
}

void set_precision(const Field& field, CaseSettings& settings) {
  const std::string text = field.text();
  settings.options.precision =
      within([&] { return fmt::format("at line {}", field.line()); }, [&] { return parse_precision(text); });
}

void set_timeout(const Field& field, CaseSettings& settings) {
  if (field.number() == 0) field.fail_as_not("above 0");
  settings.timeout = field.number();
}

void set_samples(const Field& field, CaseSettings& settings) { settings.options.samples = field.count(); }

void set_shapes(const Field& field, CaseSettings& settings) {
  for (const Field& shape : field.members()) settings.options.read.shapes[shape.key] = shape.dims();
}

void set_names(const Field& field, CaseSettings& settings) {
  for (const Field& pair : field.members()) settings.options.renamed[pair.key] = pair.text();
}

template <Verdict kExpected>
void expect(const Field& field, CaseSettings& settings) {
  settings.expected = kExpected;
  settings.expected_because = field.text();
}

struct Key {
  std::string_view name;
  void (*set)(const Field&, CaseSettings&);  // Null for those that `tolerance_in` reads.
};
constexpr Key kKeys[] = {
    {"rtol", nullptr},
    {"atol", nullptr},
    {"outputs", set_output_tolerances},
    {"precision", set_precision},
    {"timeout", set_timeout},
    {"samples", set_samples},
    {"shapes", set_shapes},
    {"map", set_names},
    {"expected_failure", expect<Verdict::fail>},
    {"expected_error", expect<Verdict::error>},
};

void apply_table(const Field& table, CaseSettings& settings) {
  const bool is_root = table.key.empty();
  for (const Field& field : table.members()) {
    if (is_root && field.key == "cases") continue;
    const Key* key =
        std::find_if(std::begin(kKeys), std::end(kKeys), [&](const Key& each) { return each.name == field.key; });
    if (key == std::end(kKeys)) {
      std::string known = is_root ? "cases" : "";
      for (const Key& each : kKeys) known.append(known.empty() ? "" : ", ").append(each.name);
      fail("line {}: unknown key '{}'\n  the keys here are {}", field.line(), field.key, known);
    }
    if (key->set != nullptr) key->set(field, settings);
  }
  if (const std::optional<Tolerance> tolerance = tolerance_in(table)) settings.options.tolerance = tolerance;
}

toml::table parse(std::string_view text) {
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail("line {}: {}", error.source().begin.line, error.description());
  }
}

}  // namespace

struct Config::Document {
  std::string place;
  toml::table root;
  std::vector<Field> cases;
};

Config::Config(const std::filesystem::path& path) {
  const auto file = MappedFile::open(path);
  const auto document = std::make_shared<Document>();
  document->place = "in " + path.string();
  document_ = document;
  within([&] { return document->place; },
         [&] {
           document->root = parse(file->contents());
           if (const toml::node* cases = document->root.get("cases")) document->cases = Field{"cases", cases}.members();
           CaseSettings unused;  // Applying every table finds every mistake now.
           apply_table({"", &document->root}, unused);
           for (const Field& table : document->cases) apply_table(table, unused);
         });
}

void Config::apply(const std::string& name, CaseSettings& settings) const {
  apply_table({"", &document_->root}, settings);
  for (const Field& table : document_->cases) {
    if (matches_pattern(table.key, name)) apply_table(table, settings);
  }
}

void Config::require_known_cases(const std::vector<std::string>& names) const {
  for (const Field& table : document_->cases) {
    if (std::none_of(names.begin(), names.end(),
                     [&](const std::string& name) { return matches_pattern(table.key, name); })) {
      fail("line {}: '{}' matches no case\n  {}", table.line(), table.key, document_->place);
    }
  }
}

}  // namespace assay
