//! Ties a state folder to the place that holds its artifacts, as an election ties a state in etcd.

use crate::artifacts::{ArtifactError, Artifacts};
use crate::cluster::Cluster;
use crate::scheduler::Millis;

/// How many of the files from before the mark are looked for.
const SAMPLE: usize = 100;

/// Has `artifacts` expect the state's mark, and leaves that there if the state is new. A state with files from before
/// it had a mark leaves it only where one of those is, since its first start may be with the wrong place too.
pub(super) async fn settle(
    cluster: &mut Cluster,
    artifacts: &Artifacts,
    now: Millis,
) -> Result<(), ArtifactError> {
    let (is_new, marked_at) = (cluster.marked_at().is_none(), cluster.marked_at().unwrap_or(now));
    let mark = format!("state-{marked_at}");
    if !artifacts.has_mark(&mark).await? {
        let earlier = cluster.scheduler().tasks().iter().filter_map(|(_, record)| {
            record.attempts.last().filter(|last| (1..marked_at).contains(&last.ended_at))?;
            Some(Vec::from_iter(record.artifacts.keys().filter_map(|name| record.artifact(name))))
        });
        let earlier = Vec::from_iter(earlier.flatten().take(SAMPLE));
        let mut is_right = is_new && earlier.is_empty();
        for file in &earlier {
            is_right = is_right || artifacts.exists(file).await?;
        }
        if is_right {
            artifacts.put_mark(&mark).await?;
        }
    }
    if is_new {
        cluster.set_marked_at(marked_at);
    }
    artifacts.expect_mark(mark);
    Ok(())
}
