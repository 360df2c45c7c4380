// Collectives through c10d, and its Gloo backend.

#include "group.h"

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

extern "C" {

Failure sedcoord_group_gloo(const Member* member, Group** group) {
  return guarded([&] {
    auto options = c10d::ProcessGroupGloo::Options::create(std::chrono::milliseconds(member->timeout_ms));
    options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname(member->address));
    options->threads = 1;
    *group = new Group{c10::make_intrusive<c10d::ProcessGroupGloo>(open_store(*member), member->rank, member->world, options)};
  });
}

// On a GPU the current stream waits for the result, and the host does not.
Failure sedcoord_group_sum(Group* group, at::Tensor* tensor) {
  return guarded([&] {
    std::vector<at::Tensor> tensors{*tensor};
    // Without this NCCL would use a stream of its own, and an event each way.
    c10d::AllreduceOptions options;
    options.asyncOp = false;
    if (auto work = group->backend->allreduce(tensors, options)) work->wait();
  });
}

Failure sedcoord_group_free(Group* group) {
  return guarded([&] {
    std::unique_ptr<Group> owned(group);
    // An orderly shutdown would wait for ranks that may be dead.
    owned->backend->abort();
  });
}

}  // extern "C"
