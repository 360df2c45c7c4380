//! The ranks of one job, joined through libtorch's c10d. Their traffic is neither encrypted nor authenticated.

use std::ffi::{CString, c_char, c_void};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::IntoRawFd;
use std::ptr::null_mut;
use std::time::Duration;

use tch::Tensor;

use crate::errors::COLLECTIVE_FAILED;
use crate::shim;

/// The library that carries the collectives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// For tensors on a GPU, a different one for each rank. `NCCL_SOCKET_IFNAME` says where it listens.
    Nccl,
    /// For tensors on any device.
    Gloo,
}

/// Where the ranks first meet.
pub enum Rendezvous {
    /// Rank 0 waits here. Handing over a bound socket leaves no race for the port.
    Host(TcpListener),
    /// Any other rank, with the host's address.
    Guest(usize, SocketAddr),
}

/// Mirrored by `Member` in `shim/group.h`.
#[repr(C)]
pub(crate) struct Member {
    address: *const c_char,
    store_host: *const c_char,
    store_socket: i32,
    rank: i32,
    world: i32,
    timeout_ms: u32,
    store_port: u16,
}

/// This process's connection to the other ranks.
pub struct Group {
    handle: *mut c_void,
    rank: usize,
    world: usize,
}

impl Group {
    /// Blocks until all `world` ranks have come. The others reach this one at `address`. Joining, and each collective
    /// after it, fails once it has waited for `timeout`.
    pub fn join(
        backend: Backend,
        rendezvous: Rendezvous,
        world: usize,
        address: IpAddr,
        timeout: Duration,
    ) -> Group {
        let (rank, store, store_socket) = match rendezvous {
            Rendezvous::Host(listener) => {
                (0, listener.local_addr().expect("a listener has an address"), listener.into_raw_fd())
            }
            Rendezvous::Guest(rank, host) => (rank, host, -1),
        };
        let [address, store_host] =
            [address, store.ip()].map(|ip| CString::new(ip.to_string()).expect("an address is text"));
        let member = Member {
            address: address.as_ptr(),
            store_host: store_host.as_ptr(),
            store_socket,
            rank: rank as i32,
            world: world as i32,
            timeout_ms: timeout.as_millis().try_into().unwrap_or(u32::MAX),
            store_port: store.port(),
        };
        let open =
            if backend == Backend::Nccl { shim::sedcoord_group_nccl } else { shim::sedcoord_group_gloo };
        let mut handle = null_mut();
        // SAFETY: the strings outlive the call, and the socket is the shim's from here on.
        unsafe { open(&member, &mut handle) }.check_with(COLLECTIVE_FAILED);
        Group { handle, rank, world }
    }

    /// From 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn world(&self) -> usize {
        self.world
    }

    /// Replaces the contiguous `tensor` by its sum over the ranks. Every rank gets the same bits.
    pub fn sum(&self, tensor: &mut Tensor) {
        // SAFETY: both pointers are live.
        unsafe { shim::sedcoord_group_sum(self.handle, tensor.as_mut_ptr()) }.check_with(COLLECTIVE_FAILED);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // SAFETY: the handle is the shim's. A failure is ignored, as this may run while another unwinds.
        let _ = unsafe { shim::sedcoord_group_free(self.handle) };
    }
}
