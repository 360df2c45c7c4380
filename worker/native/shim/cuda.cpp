// libtorch's CUDA streams, graphs and allocator. A process uses one GPU, so streams are named by their id alone.

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "guarded.h"

namespace {

c10::cuda::CUDAStream stream_named(int64_t id) {
  return c10::cuda::CUDAStream::unpack3(id, c10::cuda::current_device(), c10::kCUDA);
}

}  // namespace

extern "C" {

Failure sedcoord_stream_new(bool urgent, int64_t* id) {
  return guarded([&] { *id = c10::cuda::getStreamFromPool(urgent).id(); });
}

Failure sedcoord_stream_current(int64_t* id, void** handle) {
  return guarded([&] {
    auto stream = c10::cuda::getCurrentCUDAStream();
    *id = stream.id();
    *handle = stream.stream();
  });
}

Failure sedcoord_stream_use(int64_t id) {
  return guarded([&] { c10::cuda::setCurrentCUDAStream(stream_named(id)); });
}

Failure sedcoord_stream_wait(int64_t waiter, int64_t awaited) {
  return guarded([&] {
    c10::Event event(c10::kCUDA);
    event.record(stream_named(awaited));
    event.block(stream_named(waiter));
  });
}

Failure sedcoord_graph_begin(at::cuda::CUDAGraph** graph) {
  return guarded([&] {
    // The graph gets a pool of its own, and cannot reuse what earlier steps left in the cache.
    c10::cuda::CUDACachingAllocator::emptyCache();
    auto begun = std::make_unique<at::cuda::CUDAGraph>();
    begun->capture_begin();
    *graph = begun.release();
  });
}

Failure sedcoord_graph_end(at::cuda::CUDAGraph* graph) {
  return guarded([&] { graph->capture_end(); });
}

Failure sedcoord_graph_replay(at::cuda::CUDAGraph* graph) {
  return guarded([&] { graph->replay(); });
}

Failure sedcoord_graph_free(at::cuda::CUDAGraph* graph) {
  return guarded([&] { delete graph; });
}

Failure sedcoord_peak_device_bytes(int64_t* bytes) {
  return guarded([&] {
    auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
    *bytes = stats.allocated_bytes[static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE)].peak;
  });
}

}  // extern "C"
