//! The real meters, on a stand-in for NVIDIA's library and on a made-up powercap tree.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::site::{Process, Site, expect, expect_json};
use crate::stand_in::{RUNS_UNTIL_TOLD, SCRIPT};

const COUNTER: &str = "GPU-first/processes=0 GPU-first/millijoules=5000";
const TICKING: &str = "GPU-first/millijoules_each_tick=25000";
/// CodeCarbon 2.3's.
const COLUMNS: &str = "timestamp,project_name,run_id,duration,emissions,emissions_rate,cpu_power,gpu_power,ram_power,\
    cpu_energy,gpu_energy,ram_energy,energy_consumed,country_name,country_iso_code,region,cloud_provider,cloud_region,\
    os,python_version,codecarbon_version,cpu_count,cpu_model,gpu_count,gpu_model,longitude,latitude,ram_total_size,\
    tracking_mode,on_cloud,pue,";

/// A site whose data folder has `files`, as `PATH=VALUE`, and `script`. Spaces separate the entries of both.
fn machine(sweep: &str, files: &str, script: &str) -> Site {
    let site = Site::new(sweep);
    for (path, value) in files.split(' ').map(|file| file.split_once('=').unwrap()) {
        let path = site.path("data").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, value).unwrap();
    }
    fs::write(site.path("data").join(SCRIPT), script.replace(' ', "\n")).unwrap();
    site
}

fn command_on_gpus(site: &Site, devices: &str) -> Command {
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/nvml.c"), "-o"]);
    compile.arg(site.path("libnvidia-ml.so.1"));
    expect(0, compile);
    let mut run = site.run(&format!("--devices {devices} --json"));
    run.env("LD_LIBRARY_PATH", site.path("")).env("STAND_IN_GPUS", site.path("data"));
    run
}

fn run_on_gpus(site: &Site, devices: &str) -> Value {
    expect_json(0, command_on_gpus(site, devices))["jobs"][0].take()
}

fn table(site: &Site) -> String {
    expect(0, site.coord("results s --state runs/s")).0
}

/// The exported row of the train phase, by column.
fn exported(site: &Site) -> HashMap<String, String> {
    let (file, _) = expect(0, site.coord("emissions s --state runs/s"));
    assert!(file.starts_with(COLUMNS), "{file}");
    let rows = csv::Reader::from_reader(file.as_bytes()).into_deserialize::<HashMap<String, String>>();
    rows.map(Result::unwrap).find(|row| row["phase"] == "train").unwrap()
}

/// The job has no totals, and the table and the export say `why`.
fn assert_unknown(site: &Site, job: &Value, why: &str) {
    assert!(
        ["train_joules", "total_joules", "total_kwh"].iter().all(|key| job["energy"][key].is_null()),
        "{job:#}"
    );
    let (table, row) = (table(site), exported(site));
    assert!(table.contains(why) && row["caveat"].contains(why), "{table}\n{row:?}");
    assert_eq!([&row["energy_consumed"], &row["gpu_energy"]], ["", ""]);
}

pub fn ranks_counters_are_summed_through_a_failed_reading_and_exported() {
    let files = format!("{COUNTER} {}", COUNTER.replace("first", "second"));
    let sweep = "train.devices = 2\nenergy.grams_co2_per_kwh = 500";
    let site = machine(sweep, &files, "processes=1 millijoules=9000 millijoules=lost millijoules=1800005000");
    let energy = &run_on_gpus(&site, "cuda:0,cuda:1")["energy"];
    assert!(
        energy["source"] == "nvml" && energy["method"] == "counter" && energy["devices"] == 2,
        "{energy:#}"
    );
    assert_eq!([&energy["train_joules"], &energy["total_kwh"], &energy["total_co2_kg"]], [3.6e6, 1.0, 0.5]);
    assert!(table(&site).contains("In all (nvml): 1.00 kWh, 500 g of CO2"));

    let row = exported(&site);
    let cells =
        ["gpu_energy", "cpu_energy", "energy_consumed", "emissions", "gpu_model"].map(|column| &row[column]);
    assert_eq!(cells, ["1.0", "", "1.0", "0.5", "2 x Paper GPU"]);
    let [watts, seconds] = ["gpu_power", "duration"].map(|column| row[column].parse::<f64>().unwrap());
    assert!((watts * seconds / 3.6e6 - 1.0).abs() < 1e-9);
}

pub fn a_coarse_tick_is_stated_and_idle_power_is_recorded() {
    let site = machine("", &format!("{COUNTER} {TICKING}"), "tick");
    let job = run_on_gpus(&site, "cuda:0");
    let joules = job["energy"]["train_joules"].as_f64().unwrap();
    assert!(joules > 0.0 && joules % 25.0 == 0.0, "{joules}");
    assert!(job["inference"]["macs_per_clip"].as_u64().unwrap() > 100, "the usual tick was assumed: {job:#}");
    assert!(["idle_watts", "idle_joules"].iter().all(|key| job["energy"][key].as_f64().unwrap() > 0.0));
    assert!(table(&site).contains("Idle power"));
}

pub fn power_is_integrated_where_there_is_no_counter() {
    let site = machine("", "GPU-first/processes=0 GPU-first/milliwatts=50000", "tick");
    let job = run_on_gpus(&site, "cuda:0");
    assert_eq!([&job["energy"]["method"], &job["inference"]["method"]], ["integrated power"; 2]);
    assert!(job["energy"]["train_joules"].as_f64().unwrap() > 0.0);
    assert_eq!(job["inference"]["macs_per_clip"], 1000);
    assert!(table(&site).contains("no energy counter"));
}

pub fn a_reset_or_a_lost_gpu_gives_no_number() {
    for (script, why) in
        [("millijoules=10 millijoules=9000", "was reset"), ("millijoules=lost", "cannot read the GPU")]
    {
        let site = machine("", &format!("{COUNTER} GPU-first/milliwatts=50000"), script);
        assert_unknown(&site, &run_on_gpus(&site, "cuda:0"), why);
    }
}

pub fn a_gpu_that_another_process_uses_gives_no_number() {
    let site =
        machine("", &format!("{COUNTER} {TICKING} GPU-first/processes=1"), "processes=2 tick processes=1");
    let job = run_on_gpus(&site, "cuda:0");
    assert_unknown(&site, &job, "nother process used");
    assert!(
        job["energy"]["by_source"]["nvml"]["train"].as_f64().unwrap() > 0.0
            && job["energy"]["idle_watts"].is_null()
    );
}

pub fn a_paused_workers_gpu_gives_no_number() {
    let site = machine(&format!("seeds = [{RUNS_UNTIL_TOLD}]"), &format!("{COUNTER} {TICKING}"), "tick");
    let run = Process::start(command_on_gpus(&site, "cuda:0"));
    let [_, agent] = site.wait_for_checkpoint();
    kill(Pid::from_raw(agent as i32), Signal::SIGSTOP).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(2500));
    kill(Pid::from_raw(agent as i32), Signal::SIGCONT).unwrap();
    fs::write(site.path("data/finish"), "").unwrap();
    assert_unknown(&site, &run.finish().1["jobs"][0], "was paused for");
}

pub fn a_gpu_that_nvml_cannot_read_gives_no_weighted_psds() {
    let job = &expect_json(0, Site::new("").run("--devices cuda:0 --json"))["jobs"][0];
    let scores = &job["tests"]["dev_test"]["student"];
    assert!(scores["psds1"].is_number() && scores["ew_psds1"].is_null(), "{job:#}");
    assert!(job["inference"]["source"] == "estimated" && job["inference"]["joules_per_clip"].is_null());
}

pub fn a_mig_slice_is_not_given_its_parents_energy() {
    for (files, name) in
        [(format!("{COUNTER} GPU-first/mig=1"), "GPU-first"), (COUNTER.replace("GPU", "MIG"), "MIG-first")]
    {
        let site = machine("", &files, "millijoules=9000");
        let job = run_on_gpus(&site, "cuda:0");
        assert_unknown(&site, &job, "MIG slice");
        assert!(
            job["path"].as_str().unwrap().contains(name)
                && job["energy"]["device"] == "Paper GPU (MIG slice)"
        );
    }
}

pub fn rapl_meters_only_a_slot_that_has_the_whole_machine() {
    let zone = "sys/class/powercap/intel-rapl:0";
    let files = format!("{zone}/name=package-0 {zone}/max_energy_range_uj=9000000 {zone}/energy_uj=8000000");
    for (devices, threads, source) in
        [("cpu", "2", "rapl"), ("cpu", "1", "estimated"), ("cpu,cpu", "4", "estimated")]
    {
        let site = machine("", &files, &format!("{zone}/energy_uj=2000000"));
        fs::create_dir(site.path("data/proc")).unwrap();
        fs::write(site.path("data/proc/stat"), "cpu  1 0 1 9 0 0 0 0\ncpu0 1\ncpu1 1\n").unwrap();
        let mut run = site.run(&format!("--devices {devices} --json"));
        run.env("SEDCOORD_THREADS", threads);
        let job = &expect_json(0, run)["jobs"][0];
        assert_eq!([&job["energy"]["source"], &job["inference"]["source"]], [source; 2]);
        assert_eq!(job["energy"]["train_joules"] == 3.0, source == "rapl");
        assert!(job["inference"]["macs_per_clip"].as_u64().unwrap() > 0, "no tick was stated");
    }
}
