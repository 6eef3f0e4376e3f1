// The program allocates through mimalloc: graphs are made of millions of small blocks, on which the C library's
// allocator spends a third of a conversion. The library leaves the choice to the program that links it.
#include <mimalloc.h>

#include <new>

namespace {

void* or_bad_alloc(void* block) {
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

}  // namespace

// mimalloc's own versions of these abort when memory runs out. Its `delete` frees what they return.
void* operator new(size_t size) { return or_bad_alloc(mi_malloc(size)); }
void* operator new[](size_t size) { return operator new(size); }
void* operator new(size_t size, std::align_val_t alignment) {
  return or_bad_alloc(mi_malloc_aligned(size, static_cast<size_t>(alignment)));
}
void* operator new[](size_t size, std::align_val_t alignment) { return operator new(size, alignment); }
