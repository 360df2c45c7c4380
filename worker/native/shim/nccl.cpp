// c10d's NCCL backend.

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "group.h"

extern "C" Failure sedcoord_group_nccl(const Member* member, Group** group) {
  return guarded([&] {
    auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = std::chrono::milliseconds(member->timeout_ms);
    auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(open_store(*member), member->rank, member->world, options);
    // c10d would otherwise guess the device from the rank, and every rank's own is the first that it sees.
    backend->setBoundDeviceId(at::Device(at::kCUDA, 0));
    *group = new Group{backend};
  });
}
