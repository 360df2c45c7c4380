//! Calls to one member of etcd at a time, moving to the next when one fails.

use std::time::Duration;

use etcd_client::{Client, ConnectOptions, Error};
use sedcoord_proto::access::{root_cause, tls_failure};
use tonic::{Code, Status};

/// A call that failed or timed out. A write may have been applied all the same.
#[derive(Debug, thiserror::Error)]
#[error("etcd at {url}: {cause}")]
pub struct Failure {
    url: String,
    cause: String,
    pub(super) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The certificates, the password or the permissions are wrong.
    Refused,
    /// etcd has reached its quota.
    NoSpace,
    Other,
}

impl Failure {
    /// Whether the certificates, the password or the permissions are wrong.
    pub fn is_refusal(&self) -> bool {
        self.kind == Kind::Refused
    }
}

pub(super) struct Connection {
    urls: Vec<String>,
    options: ConnectOptions,
    member: usize,
    client: Option<Client>,
}

impl Connection {
    pub fn new(urls: Vec<String>, options: ConnectOptions) -> Self {
        Self { urls, options, member: 0, client: None }
    }

    /// Makes one try. After a failure the next call signs in afresh, which also replaces an expired token.
    pub async fn call<T, F: Future<Output = Result<T, Error>>>(
        &mut self,
        limit: Duration,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Failure> {
        let url = &self.urls[self.member];
        let attempt = async {
            let client = match self.client.take() {
                Some(client) => client,
                None => Client::connect([url], Some(self.options.clone())).await?,
            };
            Ok((call(client.clone()).await?, client))
        };
        let timed_out = |_| Err(Status::deadline_exceeded("it did not answer in time").into());
        match tokio::time::timeout(limit, attempt).await.unwrap_or_else(timed_out) {
            Ok((answer, client)) => {
                self.client = Some(client);
                Ok(answer)
            }
            Err(error) => {
                self.member = (self.member + 1) % self.urls.len();
                let (kind, cause) = classify(error);
                Err(Failure { url: url.clone(), cause, kind })
            }
        }
    }
}

fn classify(error: Error) -> (Kind, String) {
    match error {
        Error::GRpcStatus(status) => {
            let kind = match status.code() {
                _ if tls_failure(&status).is_some() => Kind::Refused,
                Code::ResourceExhausted if status.message().contains("space exceeded") => Kind::NoSpace,
                Code::InvalidArgument | Code::PermissionDenied | Code::FailedPrecondition => Kind::Refused,
                _ => Kind::Other,
            };
            let hint = if kind == Kind::NoSpace { "; raise its --quota-backend-bytes" } else { "" };
            (kind, root_cause(&status) + hint)
        }
        // Channels connect lazily, so this is from setting one up: a certificate or key does not parse.
        Error::TransportError(error) => (Kind::Refused, root_cause(&error)),
        other => (Kind::Other, other.to_string()),
    }
}
