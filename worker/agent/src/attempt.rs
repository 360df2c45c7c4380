//! One rank of one attempt: fetch its inputs, run its process, store what it made.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::artifact::{CHECKPOINT, PREVIOUS_CHECKPOINT};
use sedcoord_proto::report::End;
use sedcoord_proto::{RankId, RankOrder, Report, Start, failure};
use tokio::sync::watch;
use tokio::time::Instant;
use tonic::Code;

use crate::child::{Child, log_tail};
use crate::courier::Courier;
use crate::devices::Slot;
use crate::gauge::Gauge;
use crate::holdings::{Control, Holdings, Notice};
use crate::network;
use crate::scratch::{ROOM_RETRY, Scratch, is_disk_full};
use crate::supervision::Ending;
use crate::transfer::{Uplink, refusal};

const INPUT: &str = "input";
const OUTPUT: &str = "output";

/// What all of a worker's attempts share.
pub(crate) struct Host {
    /// The worker's name, which is unique to its process.
    pub name: String,
    pub program: PathBuf,
    pub cache: PathBuf,
    pub slots: Vec<Slot>,
    /// For each sign of progress from a child, and for room on a full disk.
    pub deadline: Duration,
    /// How long a rank may take over its last checkpoint.
    pub grace: Duration,
    pub checkpoint_seconds: u32,
    /// Whether a device on which task after task fails is taken out of service for a while.
    pub rests_devices: bool,
}

pub(crate) struct Attempt {
    pub host: Arc<Host>,
    pub uplink: Uplink,
    pub slot: Slot,
    pub id: RankId,
    pub start: Start,
    pub holdings: watch::Sender<Holdings>,
    pub control: watch::Receiver<Control>,
}

impl Attempt {
    /// Sends the last report once the process is gone and its files are stored.
    pub async fn run(self) {
        let mut gauge = Gauge::default();
        let mut ending = match self.perform(&mut gauge).await {
            Ok(ending) => ending,
            Err(error) if refusal(&error) == Some(Code::FailedPrecondition) => Ending::stopped(),
            Err(error) => Ending::machine_failure(format!("{error:#}")),
        };
        match &ending.end {
            End::Result(_) => tracing::info!("{}: done", self.start.label),
            End::Failure(failure) => tracing::info!("{}: failed: {}", self.start.label, failure.message),
            End::Stopped(_) => tracing::info!("{}: stopped", self.start.label),
        }
        let outage = self.judge_health(&mut ending).await;
        let Ending { end, maybe_knock_on } = ending;
        self.report(Report { end: Some(end), maybe_knock_on, ..gauge.report(&self.id) });
        if let Some(outage) = outage {
            self.recover(outage).await;
        }
    }

    pub fn report(&self, report: Report) {
        let report = Report { has_allowance: self.control.borrow().allowance.is_some(), ..report };
        self.holdings.send_modify(|holdings| holdings.report(report));
    }

    /// Completes once the rank has been told to end.
    pub async fn notice(&self) -> Notice {
        let mut control = self.control.clone();
        let notice = control.wait_for(|control| control.notice.is_some()).await.map(|control| control.notice);
        notice.ok().flatten().expect("a rank is held until after its end")
    }

    async fn perform(&self, gauge: &mut Gauge) -> anyhow::Result<Ending> {
        // A stale rank may still be on the device.
        let prepare = async { anyhow::Ok((self.prepare().await?, self.slot.occupancy.lock().await)) };
        let (folder, occupancy) = tokio::select! {
            biased;
            _ = self.notice() => return Ok(Ending::stopped()),
            prepared = prepare => prepared?,
        };
        let mut child =
            Child::spawn(&self.host.program, &self.environment()?, &self.slot.metering.system_root)
                .with_context(|| format!("cannot start {}", self.host.program.display()))?;
        gauge.attach(&self.slot, child.pid, self.start.sharers);

        let (log, output) = (child.log.clone(), folder.path().join(OUTPUT));
        let courier = Courier { uplink: &self.uplink, id: &self.id, output: &output };
        let (checkpoints, steps) = watch::channel(0);
        let mut ending = Ending::stopped();
        let deliver = async {
            let supervise = async {
                ending = self.supervise(&mut child, self.order(folder.path()), gauge, &checkpoints).await;
                child.kill().await;
                drop((occupancy, checkpoints));
                // The files may have long to wait, and the energy need not.
                self.report(Report { watts: None, ..gauge.report(&self.id) });
            };
            let accounts = courier.store_accounts(&log, steps.clone());
            let ((), checkpointed, ()) = tokio::join!(supervise, courier.store_checkpoints(steps), accounts);
            if matches!(ending.end, End::Result(_)) && self.id.rank == 0 {
                checkpointed?;
                courier.store_outputs().await?;
            }
            anyhow::Ok(())
        };
        let given_up = async { tokio::time::sleep_until(self.notice().await.give_up_at).await };
        let delivered = tokio::select! {
            delivered = deliver => delivered.map(|()| true)?,
            () = given_up => false,
        };
        if !delivered {
            tracing::warn!("{}: its latest files could not be stored in time", self.start.label);
        }
        match &mut ending.end {
            End::Result(_) if !delivered => return Ok(Ending::stopped()),
            End::Failure(failure) if failure.kind() == failure::Kind::Machine => {
                let tail = log_tail(&log.borrow());
                if !tail.is_empty() {
                    failure.message = format!("{}; its log ends:\n{tail}", failure.message);
                }
            }
            _ => {}
        }
        Ok(ending)
    }

    /// A working folder with the inputs. Failing at once on a full disk would use up the attempts of one task
    /// after another.
    async fn prepare(&self) -> anyhow::Result<Scratch> {
        let mut full_since = None;
        loop {
            match self.fetch_inputs().await {
                Err(error) if is_disk_full(&error) => {
                    let since = full_since.get_or_insert_with(|| {
                        tracing::warn!(
                            "{}: waiting for room in {}",
                            self.start.label,
                            self.host.cache.display()
                        );
                        Instant::now()
                    });
                    if since.elapsed() >= self.host.deadline {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
            tokio::time::sleep(ROOM_RETRY).await;
        }
    }

    async fn fetch_inputs(&self) -> anyhow::Result<Scratch> {
        let make = || {
            let folder = Scratch::create(&self.host.cache)?;
            [INPUT, OUTPUT].iter().try_for_each(|name| std::fs::create_dir(folder.path().join(name)))?;
            anyhow::Ok(folder)
        };
        let folder = make().context("cannot make a working folder")?;
        let input = folder.path().join(INPUT);
        for artifact in &self.start.inputs {
            if artifact.task != self.id.task || artifact.name != CHECKPOINT {
                self.uplink.download(artifact, &input).await?;
                continue;
            }
            // The rank makes do with either, or with neither.
            for checkpoint in [artifact.clone(), artifact.named(PREVIOUS_CHECKPOINT)] {
                match self.uplink.download(&checkpoint, &input).await {
                    Err(error) if refusal(&error) == Some(Code::NotFound) => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(folder)
    }

    fn environment(&self) -> anyhow::Result<Vec<(&'static str, String)>> {
        let neighbours =
            self.host.slots.iter().filter(|slot| self.start.neighbours.contains(&slot.device.name));
        let gpus: Vec<&str> =
            [&self.slot].into_iter().chain(neighbours).filter_map(|slot| slot.gpu_uuid.as_deref()).collect();
        let threads = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"];
        let mut environment = threads.map(|name| (name, self.slot.threads.to_string())).to_vec();
        environment.push(("CUDA_VISIBLE_DEVICES", gpus.join(",")));
        // For whoever looks at the machine's processes.
        environment.push(("SEDCOORD_RANK", self.id.rank.to_string()));
        if self.start.world > 1 && !self.start.gloo {
            environment.extend(network::nccl_environment(self.start.address.parse()?)?);
            // NCCL takes ranks on one machine for peers that can open each other's GPUs. Slurm hides the GPUs of one
            // worker from the next, so each worker must pass for a machine of its own.
            if self.start.neighbours.len() + 1 < self.start.world as usize {
                environment.push(("NCCL_HOSTID", self.host.name.clone()));
            }
        }
        Ok(environment)
    }

    fn order(&self, folder: &Path) -> RankOrder {
        RankOrder {
            task: self.start.spec.clone(),
            rank: self.id.rank,
            world: self.start.world,
            cuda: self.slot.gpu_uuid.is_some(),
            threads: self.slot.threads,
            cache_dir: self.host.cache.to_string_lossy().into(),
            input_dir: folder.join(INPUT).to_string_lossy().into(),
            output_dir: folder.join(OUTPUT).to_string_lossy().into(),
            address: self.start.address.clone(),
            rendezvous: String::new(),
            gloo: self.start.gloo,
            checkpoint_seconds: self.host.checkpoint_seconds,
        }
    }
}
