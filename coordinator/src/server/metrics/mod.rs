//! `/metrics`. The series are made from the state at each scrape, so they agree with `coord results`, survive a
//! failover, and are absent when their value is unknown.

mod activity;
mod page;
mod scores;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::{StatusCode, header};
use prometheus::TEXT_FORMAT;

use super::standing::Standing;
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::scheduler::Millis;
use crate::status::SweepView;
use page::Page;
use scores::Leaderboards;

/// With the limits in the other modules, these bound the number of series.
const MAX_SWEEPS: usize = 100;
const MAX_SCORED_SWEEPS: usize = 20;

pub(super) fn router(standing: Standing, artifacts: Artifacts) -> axum::Router {
    let leaderboards = Arc::new(Mutex::new(Leaderboards::new(artifacts)));
    // The port has no token, so scrapes take turns and never crowd the engine's other reads out.
    let turn = Arc::new(tokio::sync::Mutex::new(()));
    let scrape = async move || {
        let _turn = turn.lock().await;
        let state = match standing.engine() {
            Some(engine) => {
                let read = engine.read(move |core| {
                    let mut leaderboards = leaderboards.lock().unwrap_or_else(PoisonError::into_inner);
                    gather(&core.cluster, core.now, &mut leaderboards)
                });
                read.await.ok()
            }
            None => None,
        };
        let leads = f64::from(state.is_some());
        let mut page = state.unwrap_or_default();
        page.gauge("leader", "1 on the coordinator that leads, and 0 on a standby.", &[], leads);
        page.gauge("build_info", "Always 1.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        match page.encode() {
            Ok(text) => Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    };
    axum::Router::new().route("/metrics", axum::routing::get(scrape))
}

fn gather(cluster: &Cluster, now: Millis, leaderboards: &mut Leaderboards) -> Page {
    let scheduler = cluster.scheduler();
    let mut plans: Vec<_> = cluster.current_plans().collect();
    plans.sort_by_key(|plan| (plan.is_finished(), Reverse(plan.record().submission)));
    plans.truncate(MAX_SWEEPS);

    let mut page = Page::default();
    activity::add_workers(&mut page, scheduler);
    activity::add_tasks(&mut page, scheduler, now);
    for plan in &plans {
        activity::add_sweep(&mut page, plan, scheduler, now);
    }
    let scored = plans.iter().take(MAX_SCORED_SWEEPS).map(|plan| SweepView::new(plan, scheduler));
    leaderboards.add_to(&mut page, scored);
    page
}
