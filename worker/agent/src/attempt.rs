//! One rank of one attempt: fetch its inputs, run and watch its process, store what it made.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::access::Client;
use sedcoord_proto::artifact::{CHECKPOINT, LOG};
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
use crate::transfer;

const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// What all of a worker's attempts share.
pub(crate) struct Host {
    pub program: PathBuf,
    pub cache: PathBuf,
    pub scratch: Scratch,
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
    /// Its sender is dropped to stop the attempt.
    pub stop: watch::Receiver<()>,
}

impl Attempt {
    /// Returns the last report, once the process is gone.
    pub async fn run(self) -> Report {
        let mut gauge = Gauge::default();
        let end =
            self.perform(&mut gauge).await.unwrap_or_else(|error| machine_failure(format!("{error:#}")));
        Report { end: Some(end), ..gauge.report(&self.id) }
    }

    async fn perform(&self, gauge: &mut Gauge) -> anyhow::Result<End> {
        let folder = self.host.scratch.attempt_folder().context("cannot make a working folder")?;
        let [input, output, log] = ["input", "output", LOG].map(|name| folder.path().join(name));
        for folder in [&input, &output] {
            std::fs::create_dir(folder).context("cannot make a working folder")?;
        }
        tokio::select! {
            fetched = self.fetch_inputs(&input) => fetched?,
            () = self.stopped() => return Ok(End::Stopped(Stopped {})),
        }

        let mut child = Child::spawn(&self.host.program, &self.slot, &log)
            .with_context(|| format!("cannot start {}", self.host.program.display()))?;
        gauge.attach(&self.slot, child.pid);
        let order = self.order(&input, &output);
        let (checkpoints, checkpoint_steps) = watch::channel(0);
        let supervise = async {
            let end = self.supervise(&mut child, &order, gauge, checkpoints).await;
            child.kill().await;
            end
        };
        let (mut end, ()) = tokio::join!(supervise, self.store_checkpoints(checkpoint_steps, &output));

        // A lost log must not cost a result.
        if let Err(error) = self.store(&log, None).await {
            tracing::debug!("{error:#}");
        }
        match &mut end {
            End::Result(_) => {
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
        Ok(end)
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
            gloo: self.slot.gpu_uuid.is_none(),
            ..RankOrder::default()
        }
    }

    /// Follows the child to its end. Every way out takes a last reading while the process can still be read.
    async fn supervise(
        &self,
        child: &mut Child,
        order: &RankOrder,
        gauge: &mut Gauge,
        checkpoints: watch::Sender<u64>,
    ) -> End {
        child.send(order).await;
        let mut ticks = tokio::time::interval(REPORT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut heard_at = Instant::now();
        let end = loop {
            let event = tokio::select! {
                biased;
                () = self.stopped() => break Some(End::Stopped(Stopped {})),
                _ = ticks.tick() => {
                    gauge.sample();
                    let kind = Some(worker_message::Kind::Report(gauge.report(&self.id)));
                    // Totals are running ones, so a report that finds the queue full is not missed.
                    self.reports.try_send(WorkerMessage { kind }).ok();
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
                Some(Ok(Some(Kind::Done(result)))) => break Some(End::Result(result)),
                Some(Ok(Some(Kind::Failed(failure)))) => break Some(End::Failure(failure)),
                Some(Ok(None | Some(Kind::Listening(_))) | Err(_)) => {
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
        self.stop.clone().changed().await.ok();
    }
}

fn machine_failure(message: impl Into<String>) -> End {
    End::Failure(Failure::new(failure::Kind::Machine, message))
}
