#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "core/parallel.h"
#include "core/recycling.h"
#include "core/tensor.h"

#ifdef ASSAY_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

namespace assay {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kPage = 4 << 10;
constexpr size_t kLargeBlock = 64 << 10;
constexpr size_t kMappedAhead = 64 << 20;  // More may never be used, as when a loop fails early.

constexpr uintptr_t round_up(uintptr_t value, size_t step) { return (value + step - 1) / step * step; }

std::byte* align(void* address, size_t alignment) {
  return reinterpret_cast<std::byte*>(round_up(reinterpret_cast<uintptr_t>(address), alignment));
}

// Tells ASan how much of a block is in use, so that spare room hides no overrun.
void mark_used([[maybe_unused]] std::byte* start, [[maybe_unused]] size_t used, [[maybe_unused]] std::byte* end) {
#ifdef ASSAY_SANITIZE
  ASAN_UNPOISON_MEMORY_REGION(start, used);
  ASAN_POISON_MEMORY_REGION(start + used, end - start - used);
#endif
}

// One call maps the pages far faster than a fault for each. Huge pages would be faster still on bare metal, but a
// virtual machine gives idle ones back to its host, and then pays ten times as much for them.
void map_ahead(std::byte* start, size_t size) {
  unsigned char is_reused = 0;
  mincore(start + size - kPage, kPage, &is_reused);
  if ((is_reused & 1) == 0) madvise(start, size, MADV_POPULATE_WRITE);
}

// One block per depth of nesting, each as large as the largest request at that depth.
struct ScratchStack {
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t size = 0;
  };
  std::vector<Block> blocks;
  size_t depth = 0;
};
thread_local ScratchStack scratch_stack;

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(size_t size) {
  std::shared_ptr<std::byte[]> block;
  try {
    block = Recycling::allocate(size + kCacheLine - 1);
  } catch (const std::bad_alloc&) {
    fail("out of memory: cannot allocate {} bytes", size);
  }
  std::byte* start = align(block.get(), kCacheLine);
  mark_used(start, size, block.get() + size + kCacheLine - 1);
  if (size >= kLargeBlock) map_ahead(align(start, kPage), (std::min(size, kMappedAhead) / kPage - 1) * kPage);
  return {std::move(block), start};
}

Scratch::Scratch(size_t bytes) {
  ScratchStack& stack = scratch_stack;
  if (stack.depth == stack.blocks.size()) stack.blocks.emplace_back();
  ScratchStack::Block& block = stack.blocks[stack.depth];
  if (block.size < bytes || !block.memory) {
    const size_t size = std::max(bytes, block.size + block.size / 2);
    block = {allocate_bytes(size), size};
  }
  data_ = block.memory.get();
  mark_used(block.memory.get(), bytes, block.memory.get() + block.size);
  ++stack.depth;
}

Scratch::~Scratch() { --scratch_stack.depth; }

}  // namespace assay
