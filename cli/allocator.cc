// The program allocates through mimalloc: graphs are made of millions of small blocks, on which the C library's
// allocator spends a third of a conversion. The library leaves the choice to the program that links it.
#include <mimalloc.h>

namespace {

[[maybe_unused]] const bool kUsesHugePages = (mi_option_enable(mi_option_large_os_pages), true);

}  // namespace
