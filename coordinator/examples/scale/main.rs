//! Measures a real `coord serve` under a large sweep, with stand-in workers that speak the real protocol over
//! connections of their own and answer every task at once.
//!
//! It prints its figures as JSON on standard output and as a table on standard error.

mod site;
mod stand_in;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use sedcoord_proto::access::{Access, Token};
use sedcoord_proto::{SweepName, SweepStatus};
use sedcoord_services::Etcd;
use serde::Serialize;
use tokio::sync::watch;

use site::{Server, Site, TOKEN, Usage};
use stand_in::{EXPORTED_JOB, Script, Starts};

const SMALL_SWEEPS: usize = 21;
const BETWEEN_STATUSES: Duration = Duration::from_millis(500);
const BETWEEN_TRIES: Duration = Duration::from_millis(50);
const LONGEST_RESTART: Duration = Duration::from_secs(600);

#[derive(Parser)]
struct Options {
    /// Each has one GPU
    #[arg(long, default_value_t = 1000)]
    workers: usize,
    /// Each is a train task and an evaluate task. Rounded up to a whole number of trials
    #[arg(long, default_value_t = 100_000)]
    jobs: usize,
    /// Of each trial
    #[arg(long, default_value_t = 100)]
    seeds: usize,
    /// How many classes each task's scores have, which decides the size of its result
    #[arg(long, default_value_t = 10)]
    classes: usize,
    /// Keep the state in an etcd cluster of this many members, started from PATH, in place of redb
    #[arg(long, value_name = "MEMBERS")]
    etcd: Option<usize>,
    /// Also time `coord results --json`, which prints about 40 kB for each job
    #[arg(long)]
    json: bool,
    /// The program to measure [default: the one that was built with this benchmark]
    #[arg(long, value_name = "PATH")]
    coord: Option<PathBuf>,
}

#[derive(Serialize)]
struct Figures {
    store: String,
    workers: usize,
    jobs: usize,
    classes: usize,
    /// From running `coord submit` to the end of the sweep.
    jobs_per_second: f64,
    /// The coordinator's peak resident memory.
    peak_rss_mb: f64,
    /// Of the whole command, while the sweep runs.
    status_ms: Spread,
    /// From running `coord submit` with one job to a worker getting its inspection, and then its training.
    submit_to_start_ms: Spread,
    submit_to_training_ms: Spread,
    /// The same for the large sweep's first training.
    large_submit_to_training_ms: f64,
    /// The commands that read the finished sweep, and the coordinator's peak memory once it has served them.
    results_table: Usage,
    results_json: Option<Usage>,
    report: Usage,
    export_of_one_job: Usage,
    peak_rss_after_reading_mb: f64,
    /// From starting another coordinator after `kill -9` to its status showing every job as succeeded.
    restart_seconds: f64,
    restarted_peak_rss_mb: f64,
    /// From the state folder, with no coordinator. etcd has no such folder.
    results_table_from_folder: Option<Usage>,
}

#[derive(Serialize)]
struct Spread {
    median: f64,
    p95: f64,
    max: f64,
}

impl Spread {
    fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        let [median, p95, max] = [50, 95, 100].map(|share| millis(times[(times.len() - 1) * share / 100]));
        Self { median, p95, max }
    }
}

fn millis(time: Duration) -> f64 {
    (time.as_secs_f64() * 1e4).round() / 10.0
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let etcd = options.etcd.map(Etcd::start);
    let site = Site::new(options.coord.clone(), etcd.as_ref().map(Etcd::urls))?;
    let figures = measure(&options, &site).await?;
    println!("{}", serde_json::to_string_pretty(&figures)?);
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING);
    for (name, value) in serde_json::json!(figures).as_object().into_iter().flatten() {
        table.add_row([
            name.replace('_', " "),
            value.to_string().replace(['"', '{', '}'], "").replace(',', ", "),
        ]);
    }
    eprintln!("{}", table.trim_fmt());
    Ok(())
}

async fn measure(options: &Options, site: &Site) -> anyhow::Result<Figures> {
    let server = site.serve().await?;
    let access = Access::new(std::slice::from_ref(&server.address), Token::new(TOKEN)?, &Default::default())?;
    let (script, starts) = Script::new(options.classes);
    let mut workers = tokio::task::JoinSet::new();
    for number in 0..options.workers {
        workers.spawn(stand_in::register(access.connect().await?, number, script.clone()).await?);
    }

    let (mut to_start, mut to_training) = (Vec::new(), Vec::new());
    for number in 0..SMALL_SWEEPS {
        let (name, text) = (format!("small{number}"), format!("seeds = [{number}]\ntrain.epochs = 1"));
        let [start, training] = submit(site, &server, &name, &text, &script, &starts).await?;
        to_start.push(start);
        to_training.push(training);
        finish(&access, &name).await?;
    }

    let (trials, seeds) = (options.jobs.div_ceil(options.seeds), Vec::from_iter(0..options.seeds));
    let rates = Vec::from_iter((1..=trials).map(|trial| trial as f64 / 1e6));
    let (jobs, text) = (trials * options.seeds, format!("seeds = {seeds:?}\nspace.'train.lr' = {rates:?}"));
    let began = Instant::now();
    let [_, large_to_training] = submit(site, &server, "large", &text, &script, &starts).await?;
    let mut statuses = Vec::new();
    let look = async {
        loop {
            let asked = Instant::now();
            site.coord(&server, "status large").await?;
            statuses.push(asked.elapsed());
            tokio::time::sleep(BETWEEN_STATUSES).await;
        }
    };
    let status: SweepStatus = tokio::select! {
        status = finish(&access, "large") => status?,
        failed = look => return failed,
        Some(ended) = workers.join_next() => return Err(ended?.context("a worker lost its connection")),
    };
    let seconds = began.elapsed().as_secs_f64();
    ensure!(status.jobs["succeeded"] == jobs as u64, "not every job succeeded: {:?}", status.jobs);
    ensure!(!statuses.is_empty(), "the sweep was over before a status could be timed; give more --jobs");
    let peak_rss_mb = server.peak_rss_mb()?;

    let read =
        async |command: &str| site.measure(&format!("{command} --coordinator {}", server.address)).await;
    let results_table = read("results large").await?;
    let report = read("report large --out report.html").await?;
    let export_of_one_job = read(&format!("export large-{EXPORTED_JOB} --out model.safetensors")).await?;
    let results_json = if options.json { Some(read("results large --json").await?) } else { None };
    let peak_rss_after_reading_mb = server.peak_rss_mb()?;

    server.kill().await?;
    workers.shutdown().await;
    let restarted = Instant::now();
    let server = site.serve().await?;
    let stored: serde_json::Value = loop {
        // A client's own patience may end before a new leader has read this much.
        match site.coord(&server, "status large --json").await {
            Err(_) if restarted.elapsed() < LONGEST_RESTART => tokio::time::sleep(BETWEEN_TRIES).await,
            printed => break serde_json::from_slice(&printed?)?,
        }
    };
    ensure!(stored["sweeps"][0]["jobs"]["succeeded"] == jobs, "results were lost: {stored}");
    let restart_seconds = (restarted.elapsed().as_secs_f64() * 10.0).round() / 10.0;
    let restarted_peak_rss_mb = server.peak_rss_mb()?;
    server.kill().await?;
    let results_table_from_folder = match options.etcd {
        None => Some(site.measure("results large --state state").await?),
        Some(_) => None,
    };
    Ok(Figures {
        store: options.etcd.map_or("redb".into(), |members| format!("etcd with {members} members")),
        workers: options.workers,
        jobs,
        classes: options.classes,
        jobs_per_second: (jobs as f64 / seconds).round(),
        peak_rss_mb,
        status_ms: Spread::of(statuses),
        submit_to_start_ms: Spread::of(to_start),
        submit_to_training_ms: Spread::of(to_training),
        large_submit_to_training_ms: millis(large_to_training),
        results_table,
        results_json,
        report,
        export_of_one_job,
        peak_rss_after_reading_mb,
        restart_seconds,
        restarted_peak_rss_mb,
        results_table_from_folder,
    })
}

/// How long it took a worker to get the sweep's first task, and its first training.
async fn submit(
    site: &Site,
    server: &Server,
    name: &str,
    text: &str,
    script: &Script,
    starts: &watch::Receiver<Starts>,
) -> anyhow::Result<[Duration; 2]> {
    site.write_sweep(name, text)?;
    script.forget_starts();
    let began = Instant::now();
    site.coord(server, &format!("submit {name}.toml")).await?;
    let starts = *starts.clone().wait_for(|starts| starts.iter().all(Option::is_some)).await?;
    Ok(starts.map(|start| start.expect("it was waited for") - began))
}

async fn finish(access: &Access, name: &str) -> anyhow::Result<SweepStatus> {
    let mut statuses =
        access.connect().await?.watch(SweepName { name: name.into(), submission: None }).await?.into_inner();
    loop {
        let status = statuses.message().await?.context("the coordinator stopped")?;
        if status.finished {
            return Ok(status);
        }
    }
}
