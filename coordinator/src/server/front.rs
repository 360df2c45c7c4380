//! The API's port.
//!
//! A standby passes whole connections on to the leader, unread. So any coordinator's address is the leader's, also
//! behind a load balancer, and TLS runs from the client to the leader under the name that the client dialled.

use std::io;
use std::time::Duration;

use sedcoord_proto::DESCRIPTORS;
use sedcoord_proto::access::Token;
use sedcoord_proto::address::Address;
use sedcoord_proto::coordinator_server::SERVICE_NAME;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder;

use super::standing::{Role, Standing};
use super::token;

/// A client that has died is noticed after the two together.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(30);
/// What one call may send ahead of being read. It bounds the memory of an upload that waits, and the delay of a
/// ping behind it.
const CALL_WINDOW_BYTES: u32 = 256 << 10;
/// Never the limit, or uploads that wait their turn would block all else on their worker's connection.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// Shorter than a client's patience, so that the client hears why.
const LEADER_TIMEOUT: Duration = Duration::from_secs(2);
/// After a failed `accept`, as when the descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Front {
    pub grpc: tonic::transport::Server,
    pub token: Token,
    pub standing: Standing,
}

impl Front {
    /// Each change of role ends the connections made before it, so that their clients look for the leader again.
    pub async fn serve(mut self, listener: TcpListener) -> anyhow::Result<()> {
        let (reporter, health) = tonic_health::server::health_reporter();
        loop {
            let role = self.standing.0.borrow_and_update().clone();
            let leads = matches!(role, Role::Leader { .. });
            for service in ["", SERVICE_NAME] {
                let status = if leads { ServingStatus::Serving } else { ServingStatus::NotServing };
                reporter.set_service_status(service, status).await;
            }
            let (own, connections) = mpsc::unbounded_channel();
            let serve = (self.grpc.clone())
                .initial_stream_window_size(CALL_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .http2_keepalive_interval(Some(PING_INTERVAL))
                .http2_keepalive_timeout(Some(PING_TIMEOUT))
                // Probes cannot carry the token, and the health check says no more than /readyz.
                .add_routes(self.routes(&role)?.add_service(health.clone()))
                // With a signal, even one that never comes, dropping the server winds its connections down.
                .serve_with_incoming_shutdown(
                    UnboundedReceiverStream::new(connections).map(io::Result::Ok),
                    std::future::pending(),
                );
            let mut tasks = JoinSet::new();
            tasks.spawn(async { drop(serve.await) });
            loop {
                tokio::select! {
                    biased;
                    changed = self.standing.0.changed() => match changed {
                        Ok(()) => break,
                        // The office has ended, and it is the one to say why.
                        Err(_) => std::future::pending().await,
                    },
                    Some(_) = tasks.join_next() => {}
                    client = accept(&listener) => match &role {
                        Role::Standby(leader) => drop(tasks.spawn(forward(client, leader.clone(), own.clone()))),
                        _ => drop(own.send(client)),
                    },
                }
            }
        }
    }

    fn routes(&self, role: &Role) -> anyhow::Result<Routes> {
        let guard = token::guard(&self.token);
        let api = match role {
            Role::Leader { api, .. } => api.clone(),
            Role::Standby(_) => self.refusal(format!(
                "it is a {}, which it cannot reach; if that lasts, check the leader's --advertise",
                role.describe()
            )),
            Role::Between(_) | Role::Unfit(_) => self.refusal(role.describe()),
        };
        let reflection = || {
            Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        Ok(api
            .add_service(InterceptedService::new(reflection().build_v1()?, guard.clone()))
            .add_service(InterceptedService::new(reflection().build_v1alpha()?, guard)))
    }

    /// Answers every call that has the token with `reason`.
    fn refusal(&self, reason: String) -> Routes {
        let mut guard = token::guard(&self.token);
        let refuse = move |request| guard.call(request).and(Err(Status::unavailable(&reason)));
        axum::Router::new().fallback_service(InterceptedService::new(Routes::default(), refuse)).into()
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await.and_then(|(client, _)| without_delay(client)) {
            Ok(client) => return client,
            Err(error) => tracing::warn!("cannot take a connection: {error}"),
        }
        sleep(ACCEPT_PAUSE).await;
    }
}

/// If the leader does not answer, `own` does, to say so.
async fn forward(mut client: TcpStream, leader: Address, own: mpsc::UnboundedSender<TcpStream>) {
    let connect = async { without_delay(TcpStream::connect((leader.name(), leader.port)).await?) };
    match timeout(LEADER_TIMEOUT, connect).await {
        Ok(Ok(mut leader)) => drop(tokio::io::copy_bidirectional(&mut client, &mut leader).await),
        _ => drop(own.send(client)),
    }
}

/// Nagle's delay would add 40 ms to every small task.
fn without_delay(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true).map(|()| stream)
}
