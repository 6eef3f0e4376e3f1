#include <xxhash.h>

#include <algorithm>
#include <unordered_map>

#include "passes/match.h"
#include "passes/rules.h"

namespace assay {
namespace {

// Smaller constants are not merged, since axes and scalars abound; nodes compare them by content instead.
constexpr size_t kSmallBytes = 256;
// Among more users than this, a table finds a twin.
constexpr size_t kFewUsers = 8;

uint64_t hash_bytes(const void* data, size_t size, uint64_t seed) { return XXH3_64bits_withSeed(data, size, seed); }

bool is_small_constant(const Value* value) {
  return value->is_constant() && value->known()->byte_size() <= kSmallBytes;
}

/// Finds equal large constants. It reads one in full only if another agrees with it in a few samples.
class ConstantTable {
 public:
  /// An earlier constant with the same content, or null.
  Value* find_twin(Value* constant) {
    if (constant->id() >= std::ssize(is_entered_)) is_entered_.resize(constant->graph().value_capacity());
    if (is_entered_[constant->id()]) return nullptr;
    is_entered_[constant->id()] = true;

    Value*& first = by_samples_[hash_samples(*constant->known())];
    if (!is_alive(first)) return remember(first, constant);
    if (are_twins(*first, *constant)) return first;
    Value*& other = by_content_[hash_bytes(constant->known()->bytes(), constant->known()->byte_size(), 0)];
    return is_alive(other) && are_twins(*other, *constant) ? other : remember(other, constant);
  }

 private:
  static uint64_t hash_samples(const Tensor& tensor) {
    constexpr size_t kSample = 64;
    uint64_t hash = hash_bytes(tensor.dims().data(), tensor.rank() * sizeof(int64_t), size_of(tensor.dtype()));
    hash = hash_bytes(tensor.bytes(), kSample, hash);
    return hash_bytes(tensor.bytes() + tensor.byte_size() - kSample, kSample, hash);
  }
  static bool is_alive(const Value* constant) { return constant != nullptr && constant->known() != nullptr; }
  static bool are_twins(const Value& a, const Value& b) {
    return a.is_compressed == b.is_compressed && identical(*a.known(), *b.known());
  }
  static Value* remember(Value*& slot, Value* constant) {
    slot = constant;
    return nullptr;
  }

  std::vector<bool> is_entered_;
  std::unordered_map<uint64_t, Value*> by_samples_, by_content_;
};

Outcome merge_constants(const Node& node, Patch& patch) {
  Outcome outcome = declined("no large constant has a twin");
  for (Value* input : node.inputs()) {
    if (!input->is_constant() || is_small_constant(input)) continue;
    if (Value* twin = patch.state<ConstantTable>().find_twin(input)) outcome = patch.replace(input, twin);
  }
  return outcome;
}

bool same_operand(const Value* a, const Value* b) {
  return a == b || (is_small_constant(a) && is_small_constant(b) && identical(*a->known(), *b->known()));
}

bool are_twins(const Node& a, const Node& b) {
  return &a != &b && b.is(a.op()) && !b.is_erased() && a.outputs().size() == b.outputs().size() &&
         std::ranges::equal(a.inputs(), b.inputs(), same_operand) && a.attrs == b.attrs;
}

uint64_t hash_node(const Node& node) {
  const std::string attributes = to_string(node.attrs);
  uint64_t hash = hash_bytes(attributes.data(), attributes.size(), std::hash<std::string_view>()(node.op().name));
  for (const Value* input : node.inputs()) {
    const int id = input->id();
    hash = is_small_constant(input) ? hash_bytes(input->known()->bytes(), input->known()->byte_size(), hash)
                                    : hash_bytes(&id, sizeof id, hash);
  }
  return hash;
}

/// Entries go stale as inputs are replaced, so each hit is checked.
struct NodeTable : std::unordered_multimap<uint64_t, const Node*> {
  const Node* find_twin(const Node& node) {
    const uint64_t hash = hash_node(node);
    bool is_entered = false;
    for (auto [entry, end] = equal_range(hash); entry != end; ++entry) {
      if (are_twins(node, *entry->second)) return entry->second;
      is_entered |= entry->second == &node;
    }
    if (!is_entered) emplace(hash, &node);
    return nullptr;
  }
};

const Node* find_twin(const Node& node, Patch& patch) {
  const Value* rarest = nullptr;
  for (const Value* input : node.inputs()) {
    if (rarest != nullptr && input->uses().size() >= rarest->uses().size()) continue;
    if (!is_small_constant(input)) rarest = input;
  }
  if (rarest == nullptr || rarest->uses().size() > kFewUsers) return patch.state<NodeTable>().find_twin(node);
  for (const Use use : rarest->uses()) {
    if (are_twins(node, *use.node)) return use.node;
  }
  return nullptr;
}

Outcome merge_nodes(const Node& node, Patch& patch) {
  if (node.op().has(Trait::random) || !node.regions.empty())
    return declined("equal inputs need not give equal results");
  const Node* twin = find_twin(node, patch);
  if (twin == nullptr) return declined("the node has no twin");
  return twin->id() < node.id() ? patch.replace(node, twin->outputs()) : patch.replace(*twin, node.outputs());
}

constexpr Rule kRules[] = {
    {.name = "merge-constants", .apply = merge_constants},
    {.name = "merge-nodes", .apply = merge_nodes},
};

}  // namespace

constinit rules::List rules::kMergeDuplicates = kRules;

}  // namespace assay
