#include "core/tensor_list.h"

#include <array>

#include "core/limits.h"

namespace assay {
namespace {

constexpr int kBits = 3;

size_t digit(int64_t index, int level) { return (index >> (level * kBits)) & ((1 << kBits) - 1); }

void check_length(int64_t length) {
  if (length < 0) fail("a list cannot have the length {}", length);
  if (length > limits::kListLength) fail("a list of {} elements is above the limit of {}", length, limits::kListLength);
}

}  // namespace

// A trie on the digits of the index. Children at level 0 are tensors, the others branches; null ones are unset.
struct TensorList::Branch {
  std::array<std::shared_ptr<const void>, 1 << kBits> children;

  // A copy of `node` in which the path to `index` leads to `element`. With `clear_rest`, all slots after it are unset.
  static std::shared_ptr<const Branch> write(const void* node, int level, int64_t index,
                                             const std::shared_ptr<const void>& element, bool clear_rest) {
    auto copy = node ? std::make_shared<Branch>(*static_cast<const Branch*>(node)) : std::make_shared<Branch>();
    const auto child = copy->children.begin() + digit(index, level);
    *child = level == 0 ? element : write(child->get(), level - 1, index, element, clear_rest);
    if (clear_rest) std::fill(child + 1, copy->children.end(), nullptr);
    return copy;
  }
};

TensorList::TensorList(int64_t length, Shape element_shape) : element_shape(std::move(element_shape)), length_(length) {
  check_length(length);
  while (length > int64_t{1} << (kBits * (depth_ + 1))) ++depth_;
}

TensorList::TensorList(const std::vector<Tensor>& elements, Shape element_shape)
    : TensorList(static_cast<int64_t>(elements.size()), std::move(element_shape)) {
  std::vector<std::shared_ptr<const void>> level(elements.size());
  for (size_t i = 0; i < elements.size(); ++i) {
    const Tensor& element = elements[i];
    if (element) level[i] = std::make_shared<const Tensor>(element.owns_elements() ? element : element.copy());
  }
  for (int height = 0; height <= depth_ && !level.empty(); ++height) {
    std::vector<std::shared_ptr<const void>> parents;
    std::shared_ptr<Branch> parent;
    for (size_t i = 0; i < level.size(); ++i) {
      const size_t slot = digit(static_cast<int64_t>(i), 0);
      if (slot == 0) parents.push_back(parent = std::make_shared<Branch>());
      parent->children[slot] = std::move(level[i]);
    }
    level = std::move(parents);
    root_ = parent;
  }
}

const Tensor& TensorList::operator[](int64_t index) const {
  static const Tensor unset;
  const void* node = root_.get();
  for (int level = depth_; level >= 0 && node != nullptr; --level) {
    node = static_cast<const Branch*>(node)->children[digit(index, level)].get();
  }
  return node ? *static_cast<const Tensor*>(node) : unset;
}

TensorList TensorList::with(int64_t index, const Tensor& element) const {
  check_length(index);
  TensorList result = resized(std::max(length_, index + 1));
  const auto stored = std::make_shared<const Tensor>(element.owns_elements() ? element : element.copy());
  result.root_ = Branch::write(result.root_.get(), result.depth_, index, stored, false);
  return result;
}

TensorList TensorList::resized(int64_t length) const {
  check_length(length);
  TensorList result = *this;
  result.length_ = length;
  if (length < length_) result.root_ = Branch::write(root_.get(), depth_, length, nullptr, true);
  for (; length > int64_t{1} << (kBits * (result.depth_ + 1)); ++result.depth_) {
    auto parent = std::make_shared<Branch>();
    parent->children[0] = std::move(result.root_);
    result.root_ = std::move(parent);
  }
  return result;
}

}  // namespace assay
