// Takes the place of cuda.cpp and nccl.cpp when libtorch was built for CPUs only.

#define REFUSED(name) \
  extern "C" const char* name() { return "this libtorch has no CUDA support"; }

REFUSED(sedcoord_stream_new)
REFUSED(sedcoord_stream_current)
REFUSED(sedcoord_stream_use)
REFUSED(sedcoord_stream_wait)
REFUSED(sedcoord_graph_begin)
REFUSED(sedcoord_graph_end)
REFUSED(sedcoord_graph_replay)
REFUSED(sedcoord_graph_free)
REFUSED(sedcoord_peak_device_bytes)
REFUSED(sedcoord_group_nccl)
