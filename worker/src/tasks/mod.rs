//! The four kinds of task, as a rank runs them.

mod cached;
mod evaluate;
mod inspect;
mod meter;
mod start;
mod train;

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use sedcoord_data::Manifest;
use sedcoord_model::Sizes;
use sedcoord_native::runtime;
use sedcoord_proto::task_result::Kind as Outcome;
use sedcoord_proto::task_spec::Kind;
use sedcoord_proto::{Phase, RankOrder, TaskResult, artifact, rank_event};
use sedcoord_sweep::Settings;
use tch::Device;

use crate::failure;
use crate::link::{self, Link};

/// What every task is given.
struct Context {
    settings: Settings,
    device: Device,
    order: RankOrder,
    link: Link,
}

/// Runs the task that the agent orders, reports how it ended, and exits.
pub fn serve_agent() -> anyhow::Result<()> {
    let (link, order) = Link::open()?;
    link::send(match failure::catching(|| run(link, order)).flatten() {
        Ok(outcome) => rank_event::Kind::Done(TaskResult { kind: outcome }),
        Err(error) => rank_event::Kind::Failed(failure::classify(&error)),
    });
    runtime::exit_now(0)
}

/// Of a job's ranks, only the first has an outcome.
fn run(link: Link, mut order: RankOrder) -> anyhow::Result<Option<Outcome>> {
    let task = order.task.take().context("the order has no task")?;
    let settings =
        serde_json::from_str(&task.settings_json).context("this worker cannot read the task's settings")?;
    // A download reports its progress under the latest phase.
    let _progress = link::enter(Phase::Start);
    runtime::configure(order.threads as usize);
    rayon::ThreadPoolBuilder::new().num_threads(order.threads as usize).build_global()?;
    let context =
        Context { settings, device: if order.cuda { Device::Cuda(0) } else { Device::Cpu }, order, link };
    Ok(match task.kind.context("this worker does not know the kind of task")? {
        Kind::Inspect(_) => Some(Outcome::Inspect(inspect::run(&context)?)),
        Kind::Train(spec) => train::run(&context, spec.seed)?.map(Outcome::Train),
        Kind::Evaluate(spec) => Some(Outcome::Evaluate(evaluate::run(&context, &spec.test_set)?)),
        Kind::Meter(_) => Some(Outcome::Meter(meter::run(&context)?)),
    })
}

impl Context {
    fn input(&self, name: &str) -> PathBuf {
        Path::new(&self.order.input_dir).join(name)
    }

    fn output(&self, name: &str) -> PathBuf {
        Path::new(&self.order.output_dir).join(name)
    }

    fn manifest(&self) -> anyhow::Result<Manifest> {
        Ok(Manifest::load(&self.input(artifact::MANIFEST))?)
    }

    fn sizes(&self, manifest: &Manifest) -> Sizes {
        crate::embedder::sizes(&self.settings, manifest.classes.len(), manifest.extractor.as_ref())
    }
}
