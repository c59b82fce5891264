/* Graph capture under the plug-in. PyTorch has hooks for it, which the Python of a released user
 * does not set, so the plug-in finds PyTorch's setters in the process and calls them itself. */
#ifndef MTP_ADAPTERS_TORCH_GRAPHS_HPP
#define MTP_ADAPTERS_TORCH_GRAPHS_HPP

#include <mtpool/mtpool.h>

namespace mtp
{

/* Before each allocation: declares the stream's capture, or throws if it cannot be protected. */
void join_torch_capture(int device, void *native, mtpool_stream *stream);

} // namespace mtp

#endif
