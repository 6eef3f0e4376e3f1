#include "formats/onnx/import_table.h"

#include <algorithm>
#include <unordered_map>

#include "formats/onnx/onnx.h"

namespace assay::onnx {
namespace {

using Index = std::unordered_map<std::string_view, const Import*>;

Index index_of(std::initializer_list<ImportTable> tables) {
  Index index;
  for (const ImportTable table : tables) {
    for (const Import& import : table) index.emplace(import.name, &import);
  }
  return index;
}

const Index& default_imports() {
  static const Index index =
      index_of({kArrayImports, kAttentionImports, kControlImports, kIndexImports, kMathImports, kNormImports,
                kQuantizedImports, kRecurrentImports, kSignalImports, kWindowImports});
  return index;
}

const Index& microsoft_imports() {
  static const Index index = index_of({kMicrosoftImports});
  return index;
}

void carry_over(Call& call, const Import::Carried& attribute, Attributes& attrs) {
  const auto& [from, to, kind, fallback] = attribute;
  if (!fallback && !call.has(from)) return;
  if (kind == AttributeKind::real) attrs.set({to, call.real(from, fallback.value_or(0))});
  if (kind == AttributeKind::integer) attrs.set({to, call.integer(from, static_cast<int64_t>(fallback.value_or(0)))});
  if (kind == AttributeKind::text) attrs.set({to, std::string(call.text(from))});
}

}  // namespace

Values Import::apply(Call& call) const {
  if (one_output) return {one_output(call)};
  if (many_outputs) return many_outputs(call);
  Attributes attrs;
  for (size_t i = 0; i < carried_count; ++i) carry_over(call, carried[i], attrs);
  return call.b.add_node(*op, call.inputs(), std::move(attrs))->outputs();
}

const Import* find_import(std::string_view domain, std::string_view op) {
  if (!domain.empty() && domain != kMicrosoftDomain) return nullptr;
  const Index& index = domain.empty() ? default_imports() : microsoft_imports();
  const auto found = index.find(op);
  return found == index.end() ? nullptr : found->second;
}

}  // namespace assay::onnx

namespace assay {

std::vector<std::string> supported_onnx_ops() {
  std::vector<std::string> ops;
  for (const auto& [name, import] : onnx::default_imports()) ops.emplace_back(name);
  for (const auto& [name, import] : onnx::microsoft_imports()) {
    ops.push_back(fmt::format("{}.{}", onnx::kMicrosoftDomain, name));
  }
  std::sort(ops.begin(), ops.end());
  return ops;
}

}  // namespace assay
