//! Keeps etcd's file from filling up. By itself etcd keeps every value that a key has ever had.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, Error};
use tonic::Code;

use super::connection::Connection;
use super::settings::Settings;

const COMPACT_LIMIT: Duration = Duration::from_secs(5);
/// For steps that rewrite the whole file.
const RECLAIM_LIMIT: Duration = Duration::from_secs(120);

/// Lets etcd reuse the space of outdated values. Failing to does no harm yet, so it is only logged.
pub(super) async fn compact(settings: &Settings, connection: &mut Connection) {
    let compact = |client| discard_history(client, settings, CompactionOptions::new());
    if let Err(error) = connection.call(COMPACT_LIMIT, compact).await {
        tracing::warn!("cannot compact etcd's history, which grows unless etcd compacts it itself: {error}");
    }
}

/// Answers the no-space alarm. If the values in use fill the quota, the next write raises it again.
pub(super) async fn reclaim(settings: &Settings, connection: &mut Connection) {
    tracing::warn!("etcd is full; compacting and defragmenting it");
    let compact = |client| discard_history(client, settings, CompactionOptions::new().with_physical());
    let mut outcomes = vec![connection.call(RECLAIM_LIMIT, compact).await];
    // A member answers nothing meanwhile, hence one at a time.
    for url in &settings.urls {
        let mut member = Connection::new(vec![url.clone()], settings.options.clone());
        let defragment = |mut client: Client| async move { client.defragment().await.map(drop) };
        outcomes.push(member.call(RECLAIM_LIMIT, defragment).await);
    }
    outcomes.push(connection.call(RECLAIM_LIMIT, disarm).await);
    for error in outcomes.into_iter().filter_map(Result::err) {
        tracing::warn!("cannot free etcd's space: {error}");
    }
}

async fn discard_history(
    mut client: Client,
    settings: &Settings,
    options: CompactionOptions,
) -> Result<(), Error> {
    let revision =
        client.get(settings.key("format"), None).await?.header().map_or(0, |header| header.revision());
    match client.compact(revision, Some(options)).await {
        // It has been compacted this far already.
        Err(Error::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(()),
        outcome => outcome.map(drop),
    }
}

async fn disarm(mut client: Client) -> Result<(), Error> {
    for alarm in client.alarm(AlarmAction::Get, AlarmType::Nospace, None).await?.alarms() {
        let mut options = AlarmOptions::new();
        options.with_member(alarm.member_id());
        client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await?;
    }
    Ok(())
}
