#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "guarded.h"

// Mirrored by `Member` in src/group.rs.
struct Member {
  // The address at which the other ranks reach this one.
  const char* address;
  const char* store_host;
  // For rank 0, a listening socket that the store takes over.
  int32_t store_socket;
  int32_t rank, world;
  uint32_t timeout_ms;
  uint16_t store_port;
};

struct Group {
  c10::intrusive_ptr<c10d::Backend> backend;
};

inline c10::intrusive_ptr<c10d::Store> open_store(const Member& member) {
  c10d::TCPStoreOptions options;
  options.port = member.store_port;
  options.isServer = member.rank == 0;
  options.numWorkers = member.world;
  options.timeout = std::chrono::milliseconds(member.timeout_ms);
  if (options.isServer) options.masterListenFd = member.store_socket;
  return c10::make_intrusive<c10d::TCPStore>(member.store_host, options);
}
