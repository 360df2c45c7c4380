//! The options that put the state in etcd. They exist in every build, so that one without etcd can explain itself.

use std::path::PathBuf;

/// The environment variable that holds etcd's password.
pub const PASSWORD_VARIABLE: &str = "SEDCOORD_ETCD_PASSWORD";

/// Where etcd is, and how a coordinator behaves among others.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Several coordinators")]
pub struct EtcdOptions {
    /// Keep the state in etcd, and elect a leader among the coordinators that do. Name every member
    #[arg(long = "etcd", env = "SEDCOORD_ETCD", value_name = "URL", value_delimiter = ',')]
    #[arg(hide_env_values = true)]
    pub urls: Vec<String>,
    /// What all of this cluster's keys begin with
    #[arg(long = "etcd-prefix", env = "SEDCOORD_ETCD_PREFIX", default_value = "/sedcoord")]
    pub prefix: String,
    /// The authority of etcd's certificates, in PEM format
    #[arg(long = "etcd-ca", env = "SEDCOORD_ETCD_CA", value_name = "FILE", requires = "urls")]
    pub authority: Option<PathBuf>,
    /// A certificate to show to etcd
    #[arg(long = "etcd-cert", env = "SEDCOORD_ETCD_CERT", value_name = "FILE")]
    #[arg(requires_all = ["key", "authority"])]
    pub certificate: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long = "etcd-key", env = "SEDCOORD_ETCD_KEY", value_name = "FILE", requires = "certificate")]
    pub key: Option<PathBuf>,
    /// The user in etcd. The password comes from SEDCOORD_ETCD_PASSWORD or --etcd-password-file
    #[arg(long = "etcd-user", env = "SEDCOORD_ETCD_USER", value_name = "NAME", requires = "urls")]
    #[arg(hide_env_values = true)]
    pub user: Option<String>,
    /// A file that holds the user's password
    #[arg(long = "etcd-password-file", env = "SEDCOORD_ETCD_PASSWORD_FILE", value_name = "FILE")]
    #[arg(requires = "user")]
    pub password_file: Option<PathBuf>,
    /// Where the other coordinators reach this one [default: the API's address, with this host's name for 0.0.0.0]
    #[arg(long, env = "SEDCOORD_ADVERTISE", value_name = "HOST[:PORT]")]
    pub advertise: Option<String>,
    /// A leader that etcd has not heard from for this long is replaced
    #[arg(long, env = "SEDCOORD_ELECTION_SECONDS", value_name = "SECONDS", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=600))]
    pub election_seconds: u32,
}
