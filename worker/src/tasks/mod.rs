//! The four kinds of task, as a rank runs them.

mod evaluate;
mod inspect;
mod meter;
mod train;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use sedcoord_data::{Manifest, Set};
use sedcoord_model::Rows;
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
        Ok(outcome) => rank_event::Kind::Done(TaskResult { kind: Some(outcome) }),
        Err(error) => rank_event::Kind::Failed(failure::classify(&error)),
    });
    runtime::exit_now(0)
}

fn run(link: Link, mut order: RankOrder) -> anyhow::Result<Outcome> {
    ensure!(order.world == 1, "this worker runs a task on one device, not on {}", order.world);
    let task = order.task.take().context("the order has no task")?;
    let settings = serde_json::from_str(&task.settings_json).context("this worker cannot read the task's settings")?;
    runtime::configure(order.threads as usize);
    rayon::ThreadPoolBuilder::new().num_threads(order.threads as usize).build_global()?;
    let context = Context { settings, device: if order.cuda { Device::Cuda(0) } else { Device::Cpu }, order, link };
    Ok(match task.kind.context("this worker does not know the kind of task")? {
        Kind::Inspect(_) => Outcome::Inspect(inspect::run(&context)?),
        Kind::Train(spec) => Outcome::Train(train::run(&context, spec.seed)?),
        Kind::Evaluate(spec) => Outcome::Evaluate(evaluate::run(&context, &spec.test_set)?),
        Kind::Meter(_) => Outcome::Meter(meter::run(&context)?),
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

    /// The features of each set, made now if the cache lacks them.
    fn cached(&self, sets: &[&Set]) -> anyhow::Result<Vec<sedcoord_cache::Mels>> {
        let (features, cache) = (&self.settings.features, Path::new(&self.order.cache_dir));
        let total = sets.iter().map(|set| set.windows(features).len() as u64).sum();
        let (mut progress, mut before) = (link::enter(Phase::Features), 0);
        let open = |set: &&Set| {
            let progress = |done, _| progress(before + done, total);
            let mels = sedcoord_cache::Mels::open(cache, set, features, self.order.threads as usize, progress)?;
            before += mels.len() as u64;
            Ok(mels)
        };
        sets.iter().map(open).collect()
    }

    /// The windows of `sets`, one set after another, made available to the device.
    fn on_device<'a>(&self, sets: &'a [sedcoord_cache::Mels]) -> Rows<'a> {
        let rows: Vec<_> = sets.iter().flat_map(|set| (0..set.len()).map(|window| set.row(window))).collect();
        Rows::new(rows, [self.settings.features.frames(), self.settings.features.n_mels], tch::Kind::Float, self.device)
    }
}
