//! Where a worker's ranks listen for each other.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Context;
use nix::sys::socket::SockaddrStorage;
use sedcoord_proto::access::CONNECT_TIMEOUT;
use tokio::net::TcpStream;

/// This machine's name.
pub(crate) fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

/// The local address of a connection to `coordinator` (`HOST:PORT`). The gRPC channel hides its own socket.
pub(crate) async fn address_towards(coordinator: &str) -> anyhow::Result<IpAddr> {
    let connection = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(coordinator)).await??;
    let address = connection.local_addr()?.ip().to_canonical();
    Ok(if address.is_loopback() { Ipv4Addr::LOCALHOST.into() } else { address })
}

/// The name of the network interface that has `address`.
pub(crate) fn interface_of(address: IpAddr) -> anyhow::Result<String> {
    let ip = |socket: &SockaddrStorage| {
        let v4 = socket.as_sockaddr_in().map(|socket| IpAddr::from(socket.ip()));
        v4.or_else(|| Some(socket.as_sockaddr_in6()?.ip().into()))
    };
    let mut interfaces = nix::ifaddrs::getifaddrs().context("cannot list the network interfaces")?;
    let found = interfaces.find(|interface| interface.address.as_ref().and_then(ip) == Some(address));
    Ok(found.with_context(|| format!("no network interface here has the address {address}"))?.interface_name)
}

/// The variables that keep NCCL's sockets on `address`.
pub(crate) fn nccl_environment(address: IpAddr) -> anyhow::Result<[(&'static str, String); 3]> {
    Ok([
        // Without the `=`, it is a prefix.
        ("NCCL_SOCKET_IFNAME", format!("={}", interface_of(address)?)),
        ("NCCL_SOCKET_FAMILY", if address.is_ipv4() { "AF_INET" } else { "AF_INET6" }.into()),
        // Its health service would open ports of its own.
        ("NCCL_RAS_ENABLE", "0".into()),
    ])
}
