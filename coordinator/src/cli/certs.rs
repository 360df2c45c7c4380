//! `coord certs`.

use std::net::IpAddr;
use std::process::ExitCode;

use sedcoord_proto::credentials::{AUTHORITY_FILE, CERTIFICATE_FILE, Credentials, KEY_FILE, TOKEN_FILE};

use super::note;
use crate::BadInput;
use crate::server::tls;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Each name or IP address by which workers and clients will reach the coordinator
    #[arg(value_name = "HOST", required = true, value_delimiter = ',', value_parser = host)]
    hosts: Vec<String>,
    /// Replace the certificates that are there. Every worker and client then needs the new ca.pem
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    credentials: Credentials,
}

fn host(text: &str) -> Result<String, &'static str> {
    let host = text.trim().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => {
            Err("give the address that workers connect to, not the one to listen on")
        }
        Ok(_) => Ok(host),
        Err(_) if host.len() <= 253 && host.split('.').all(is_label) => Ok(host),
        Err(_) => Err("give a host's name or IP address, with no scheme or port"),
    }
}

pub(super) fn run(Args { hosts, force, credentials }: Args) -> anyhow::Result<ExitCode> {
    for name in [AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE] {
        let file = credentials.path(name).map_err(BadInput::of)?;
        if file.exists() && !force {
            return Err(BadInput(format!("{} exists; --force replaces it", file.display())).into());
        }
    }
    tls::create(&credentials, &hosts)?;
    note(&format!("The certificates and the token are in {}", credentials.path("")?.display()));
    note(&format!(
        "Copy {AUTHORITY_FILE} and {TOKEN_FILE} to the credentials folder of each worker and client."
    ));
    Ok(ExitCode::SUCCESS)
}
