//! One rank of one attempt: fetch its inputs, run and watch its process, store what it made.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::access::Client;
use sedcoord_proto::artifact::{CHECKPOINT, log_of};
use sedcoord_proto::rank_event::Kind;
use sedcoord_proto::report::End;
use sedcoord_proto::{
    Artifact, Failure, RankId, RankOrder, Report, Start, Stopped, UploadHeader, WorkerMessage, failure,
    worker_message,
};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior};

use crate::child::{Child, log_tail};
use crate::devices::Slot;
use crate::gauge::Gauge;
use crate::scratch::Scratch;
use crate::{network, transfer};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// How long one of several ranks goes on after a stop, in case it was about to say why the others failed.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// What all of a worker's attempts share.
pub(crate) struct Host {
    pub program: PathBuf,
    pub cache: PathBuf,
    pub scratch: Scratch,
    pub slots: Vec<Slot>,
    /// For each sign of progress from a child, and for each transfer.
    pub deadline: Duration,
}

pub(crate) struct Attempt {
    pub host: Arc<Host>,
    pub client: Client,
    pub slot: Slot,
    pub id: RankId,
    pub start: Start,
    pub reports: mpsc::Sender<WorkerMessage>,
    /// Brings the rendezvous. Its sender is dropped to stop the attempt.
    pub control: watch::Receiver<Option<String>>,
}

/// How a rank ended, and whether that may only follow from another rank's end.
struct Ending {
    end: End,
    maybe_knock_on: bool,
}

impl From<End> for Ending {
    fn from(end: End) -> Self {
        Self { end, maybe_knock_on: false }
    }
}

impl Attempt {
    /// Returns the last report, once the process is gone.
    pub async fn run(self) -> Report {
        let mut gauge = Gauge::default();
        let Ending { end, maybe_knock_on } =
            self.perform(&mut gauge).await.unwrap_or_else(|error| machine_failure(format!("{error:#}")));
        Report { end: Some(end), maybe_knock_on, ..gauge.report(&self.id) }
    }

    async fn perform(&self, gauge: &mut Gauge) -> anyhow::Result<Ending> {
        let folder = self.host.scratch.attempt_folder().context("cannot make a working folder")?;
        let [input, output, log] =
            ["input", "output", &log_of(self.id.rank)].map(|name| folder.path().join(name));
        for folder in [&input, &output] {
            std::fs::create_dir(folder).context("cannot make a working folder")?;
        }
        tokio::select! {
            fetched = self.fetch_inputs(&input) => fetched?,
            () = self.stopped() => return Ok(End::Stopped(Stopped {}).into()),
        }

        let mut child = Child::spawn(&self.host.program, &self.environment()?, &log)
            .with_context(|| format!("cannot start {}", self.host.program.display()))?;
        gauge.attach(&self.slot, child.pid, self.start.sharers);
        let order = self.order(&input, &output);
        let (checkpoints, checkpoint_steps) = watch::channel(0);
        let supervise = async {
            let end = self.supervise(&mut child, order, gauge, checkpoints).await;
            child.kill().await;
            end
        };
        let (mut ending, ()) = tokio::join!(supervise, self.store_checkpoints(checkpoint_steps, &output));

        // A lost log must not cost a result.
        if let Err(error) = self.store(&log, None).await {
            tracing::debug!("{error:#}");
        }
        match &mut ending.end {
            End::Result(_) if self.id.rank == 0 => {
                for entry in std::fs::read_dir(&output)? {
                    self.store(&entry?.path(), None).await?;
                }
            }
            End::Failure(failure) if failure.kind() == failure::Kind::Machine => {
                if let Some(tail) = log_tail(&log).ok().filter(|tail| !tail.is_empty()) {
                    failure.message = format!("{}; its log ends:\n{tail}", failure.message);
                }
            }
            _ => {}
        }
        Ok(ending)
    }

    fn environment(&self) -> anyhow::Result<Vec<(&'static str, String)>> {
        let neighbours =
            self.host.slots.iter().filter(|slot| self.start.neighbours.contains(&slot.device.name));
        let gpus: Vec<&str> =
            [&self.slot].into_iter().chain(neighbours).filter_map(|slot| slot.gpu_uuid.as_deref()).collect();
        let threads = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"];
        let mut environment = threads.map(|name| (name, self.slot.threads.to_string())).to_vec();
        environment.push(("CUDA_VISIBLE_DEVICES", gpus.join(",")));
        if self.start.world > 1 && !self.start.gloo {
            environment.extend(network::nccl_environment(self.start.address.parse()?)?);
        }
        Ok(environment)
    }

    fn order(&self, input: &Path, output: &Path) -> RankOrder {
        RankOrder {
            task: self.start.spec.clone(),
            rank: self.id.rank,
            world: self.start.world,
            cuda: self.slot.gpu_uuid.is_some(),
            threads: self.slot.threads,
            cache_dir: self.host.cache.to_string_lossy().into(),
            input_dir: input.to_string_lossy().into(),
            output_dir: output.to_string_lossy().into(),
            address: self.start.address.clone(),
            rendezvous: String::new(),
            gloo: self.start.gloo,
        }
    }

    /// Follows the child to its end. Every way out takes a last reading while the process can still be read.
    async fn supervise(
        &self,
        child: &mut Child,
        mut order: RankOrder,
        gauge: &mut Gauge,
        checkpoints: watch::Sender<u64>,
    ) -> Ending {
        let wide = self.start.world > 1;
        let mut stopped = pin!(async {
            self.stopped().await;
            if wide {
                tokio::time::sleep(LAST_WORDS).await;
            }
        });
        // The process loads its libraries while it waits for its order.
        let mut ordered = false;
        let mut ticks = tokio::time::interval(REPORT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut heard_at = Instant::now();
        let end = loop {
            let event = tokio::select! {
                biased;
                () = &mut stopped => break Some(End::Stopped(Stopped {}).into()),
                Some(rendezvous) = self.rendezvous(), if !ordered => {
                    order.rendezvous = rendezvous;
                    child.send(&order).await;
                    ordered = true;
                    continue;
                }
                _ = ticks.tick() => {
                    gauge.sample();
                    self.report(gauge);
                    continue;
                }
                event = child.next_event() => event,
                () = tokio::time::sleep_until(heard_at + self.host.deadline) => {
                    let (seconds, phase) = (self.host.deadline.as_secs(), gauge.phase().name());
                    break Some(machine_failure(format!("no progress for {seconds} s in the {phase} phase")));
                }
            };
            heard_at = Instant::now();
            match event.map(|event| event.map(|event| event.kind)) {
                Some(Ok(Some(Kind::Progress(progress)))) => gauge.advance(progress),
                Some(Ok(Some(Kind::ReadMeter(_)))) => child.send(&gauge.reading()).await,
                Some(Ok(Some(Kind::Checkpointed(checkpoint)))) => {
                    checkpoints.send_modify(|step| *step = checkpoint.step)
                }
                Some(Ok(Some(Kind::Listening(address)))) => {
                    gauge.listening = Some(address);
                    self.report(gauge);
                }
                Some(Ok(Some(Kind::Done(result)))) => break Some(End::Result(result).into()),
                Some(Ok(Some(Kind::Failed(failure)))) => {
                    let maybe_knock_on = wide && failure.kind() == failure::Kind::Machine;
                    break Some(Ending { end: End::Failure(failure), maybe_knock_on });
                }
                Some(Ok(None) | Err(_)) => {
                    break Some(machine_failure("the task's process sent a garbled message"));
                }
                None => break None,
            }
        };
        gauge.sample();
        match end {
            Some(end) => end,
            None => machine_failure(child.cause_of_death().await),
        }
    }

    /// Each report says everything so far, so one that finds the queue full is not missed.
    fn report(&self, gauge: &Gauge) {
        let kind = Some(worker_message::Kind::Report(gauge.report(&self.id)));
        self.reports.try_send(WorkerMessage { kind }).ok();
    }

    /// Where rank 0 listens, which it need not be told itself. `None` once the attempt is stopped.
    async fn rendezvous(&self) -> Option<String> {
        if self.id.rank == 0 {
            return Some(String::new());
        }
        self.control.clone().wait_for(Option::is_some).await.ok()?.clone()
    }

    async fn fetch_inputs(&self, folder: &Path) -> anyhow::Result<()> {
        for artifact in &self.start.inputs {
            let download = transfer::download(self.client.clone(), artifact, folder);
            tokio::time::timeout(self.host.deadline, download).await.context("a download hangs")??;
        }
        Ok(())
    }

    /// Runs beside the child, so that training never waits for the network. Of several checkpoints made during
    /// one upload only the newest is sent.
    async fn store_checkpoints(&self, mut steps: watch::Receiver<u64>, output: &Path) {
        while steps.changed().await.is_ok() {
            let step = *steps.borrow_and_update();
            if let Err(error) = self.store(&output.join(CHECKPOINT), Some(step)).await {
                tracing::warn!("{}: {error:#}", self.start.label);
            }
        }
    }

    async fn store(&self, path: &Path, checkpoint_step: Option<u64>) -> anyhow::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        let artifact = Some(Artifact { task: self.id.task.clone(), attempt: self.id.attempt, name });
        let upload = transfer::upload(self.client.clone(), UploadHeader { artifact, checkpoint_step }, path);
        tokio::time::timeout(self.host.deadline, upload).await.context("an upload hangs")?
    }

    async fn stopped(&self) {
        self.control.clone().wait_for(|_| false).await.ok();
    }
}

fn machine_failure(message: impl Into<String>) -> Ending {
    End::Failure(Failure::new(failure::Kind::Machine, message)).into()
}
