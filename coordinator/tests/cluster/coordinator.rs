//! A coordinator whose log is kept, at addresses that it can be started at again.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use sedcoord_services::{Service, free_address};

use crate::site::Site;

pub struct Coordinator {
    pub process: Service,
    pub address: SocketAddr,
    probes: SocketAddr,
}

impl Coordinator {
    /// `coord serve` with its state in `runs/s`, after `adjust` has had the command.
    pub fn start(
        site: &Site,
        address: SocketAddr,
        arguments: &str,
        adjust: impl FnOnce(&mut Command),
    ) -> Self {
        let probes = free_address();
        let mut command = site
            .coord(&format!("serve --state runs/s --listen {address} --metrics-listen {probes} {arguments}"));
        adjust(command.env("SEDCOORD_LOG", "info"));
        let mut process = Service::start(&mut command);
        process.wait_until(|_| TcpStream::connect(probes).is_ok());
        Self { process, address, probes }
    }

    /// The status code and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let (mut connection, mut response) = (TcpStream::connect(self.probes).unwrap(), String::new());
        connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        connection.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    /// Waits until `/readyz` gives `code` and holds `text`, while `/healthz` passes and `/metrics` answers.
    #[track_caller]
    pub fn wait_until(&self, code: u16, text: &str) {
        let says = |(actual, body): (u16, String)| {
            actual == code && if code == 200 { body.starts_with(text) } else { body.contains(text) }
        };
        sedcoord_services::wait_for(|| says(self.get("/readyz")).then_some(()));
        assert_eq!([self.get("/healthz").0, self.get("/metrics").0], [200; 2]);
    }
}
