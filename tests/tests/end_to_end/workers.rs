//! Workers in the ordinary mess of a lab: talkative libraries, deleted caches, pauses and missing drivers.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use sedcoord_services::wait_for;
use sedcoord_tests::{Home, Running, ended_with, inside, json, number, signal, succeeded};

const ONE_STEP: &str = "epochs = 1\n[[variants]]\nname = 'short'\ntrain.steps_per_epoch = 1\n";

fn small_home() -> Home {
    let home = Home::empty();
    home.synth(
        "sounds",
        "--seed 1 --clip-seconds 1 --strong 12 --weak 4 --unlabeled 4 --validation 6 --test 6",
    );
    home
}

fn start(mut command: Command) -> Running {
    Running(command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
}

fn compile_library(home: &Home, name: &str, source: &str) {
    fs::write(home.path("library.c"), source).unwrap();
    succeeded(home.shell(&format!("cc -shared -fPIC library.c -o {name}")));
}

/// The process of the rank, once it is about to take its first step.
fn training_rank(home: &Home) -> u32 {
    let attempts = || inside(&home.path("cache/attempts")).flat_map(|host| inside(&host));
    wait_for(|| attempts().find(|attempt| attempt.join("output/curve.jsonl").exists()));
    home.rank(0)
}

/// The CPU time that the process has used, or `None` once it has ended.
fn cpu_seconds(process: u32) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
    let ticks = fields[11].parse::<f64>().ok()? + fields[12].parse::<f64>().ok()?;
    (fields[0] != "Z").then_some(ticks / 100.0)
}

#[test]
fn what_libraries_print_goes_to_the_log_and_a_systems_nvrtc_is_not_loaded() {
    let home = small_home();
    home.write_sweep("s", "", ONE_STEP);
    let talks = r#"#include <stdio.h>
        #include <string.h>
        __attribute__((constructor)) static void greet(int count, char **arguments) {
            if (strstr(arguments[0], "coord-worker") && count > 1 && arguments[1][0] != '-') puts("hello from C");
        }"#;
    compile_library(&home, "talks.so", talks);
    compile_library(
        &home,
        "libnvrtc.so",
        "int nvrtcVersion(int *major, int *minor) { *major = *minor = 1; return 0; }",
    );
    let coord = |arguments| {
        let mut command = home.command("coord", arguments);
        command.env("LD_PRELOAD", home.path("talks.so")).env("LD_LIBRARY_PATH", home.path(""));
        json(&succeeded(command.env("ONEDNN_VERBOSE", "1").output().unwrap()))
    };
    let job = &coord("run s.toml --json")["jobs"][0];
    let log = fs::read_to_string(job["log"].as_str().unwrap()).unwrap();
    assert!(job["attempts"] == 1 && log.contains("hello from C") && log.contains("onednn_verbose"), "{log}");

    let findings = coord("doctor --json");
    let nvrtc = findings.as_array().unwrap().iter().find(|finding| finding["subject"] == "NVRTC");
    let version = tch::utils::has_cudart().then(tch::utils::version_cudart);
    let expected = version.map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
    assert_eq!(nvrtc.and_then(|finding| finding["detail"].as_str()), expected.as_deref());
}

#[test]
fn a_deleted_cache_is_made_again_and_an_unusable_one_stops_the_worker_taking_tasks() {
    let home = small_home();
    home.write_sweep("s", "", ONE_STEP);
    let server = home.serve();
    let command =
        |program, arguments| home.command(program, &format!("{arguments} --coordinator {}", server.api));
    let workers = |state| {
        Some(succeeded(command("coord", "workers").output().unwrap())).filter(|table| table.contains(state))
    };
    let _worker = start(command("coord-worker", "--cache cache"));
    wait_for(|| workers("ready"));

    fs::remove_dir_all(home.path("cache")).unwrap();
    fs::write(home.path("cache"), "").unwrap();
    let mut client = start(command("coord", "submit s.toml --wait --json"));
    assert!(wait_for(|| workers("unhealthy")).contains("cannot write to the cache"));
    fs::remove_file(home.path("cache")).unwrap();
    let job = &client.printed()["jobs"][0];
    assert!(job["state"] == "succeeded" && job["attempts"] == 1, "{job}");
}

#[test]
fn ctrl_z_pauses_the_rank_and_its_energy_stays_whole() {
    let home = small_home();
    home.write_sweep("s", "", "epochs = 1\n[[variants]]\nname = 'long'\ntrain.steps_per_epoch = 200\n");
    let mut command = home.command("coord", "run s.toml --cache cache --json");
    command.env("SEDCOORD_CPU_WATTS", "1").env("SEDCOORD_STALL_SECONDS", "60");
    let mut run = start(command);
    let (rank, group) = (training_rank(&home), format!("-{}", run.0.id()));
    signal("STOP", [&group]);
    let before = cpu_seconds(rank).unwrap();
    let paused_at = wait_for(|| {
        let earlier = cpu_seconds(rank).expect("the rank waits for its agent");
        std::thread::sleep(Duration::from_secs(1));
        cpu_seconds(rank).filter(|now| *now == earlier)
    });
    signal("CONT", [&group]);

    let energy = &run.printed()["jobs"][0]["energy"];
    let joules = number(&energy["train_joules"]);
    assert!(joules > 0.0 && joules >= paused_at - before - 0.1 && energy["incomplete"] == false, "{energy}");
}

#[test]
fn a_budget_holds_while_the_coordinator_is_paused() {
    let home = small_home();
    let (budget, endless) =
        (6.0, "epochs = 1\n[[variants]]\nname = 'endless'\ntrain.steps_per_epoch = 1000000\n");
    home.write_sweep("s", &format!("search.budget_kwh = {}", budget / 3.6e6), endless);
    let mut command = home.command("coord", "run s.toml --cache cache --json");
    command.env("SEDCOORD_CPU_WATTS", "1");
    let mut run = start(command);
    let rank = training_rank(&home);
    signal("STOP", [run.0.id()]);
    wait_for(|| cpu_seconds(rank).is_none().then_some(()));
    signal("CONT", [run.0.id()]);

    // The rank is checked twice a second, and takes up to half a second more to reach its checkpoint.
    let results = run.printed();
    let joules = number(&results["total_joules"]["estimated"]);
    assert!(results["stopped_by"] == "budget_kwh" && (budget..budget + 2.0).contains(&joules), "{results:#}");
}

#[test]
fn long_clips_are_metered_in_little_memory_and_a_batch_that_cannot_fit_is_out_of_memory() {
    let home = small_home();
    let sweep = "name = 's'
        data.root = 'sounds'
        features = { clip_seconds = 240, n_fft = 512, n_mels = 32 }
        model = { channels = [16, 16, 16], gru_hidden = 16, gru_layers = 1 }
        train = { epochs = 1, steps_per_epoch = 1, precision = 'f32' }
        meter.seconds = 1
        space = { 'train.batch' = [[1, 0, 0], [2048, 0, 0]] }";
    fs::write(home.path("s.toml"), sweep).unwrap();
    // The baseline's first layer alone would take 2.9 GB for 24 such clips.
    let results = json(&ended_with(1, home.shell("ulimit -d 2500000; coord run s.toml --json")).0);
    let (fits, too_large) = (&results["jobs"][0], &results["jobs"][1]);
    assert!(fits["state"] == "succeeded" && fits["inference"]["joules_per_clip"].is_number(), "{fits}");
    let error = too_large["error"].as_str().unwrap();
    assert!(too_large["attempts"] == 2 && error.contains("out of memory again"), "{too_large}");
}

#[test]
fn a_pod_that_holds_a_gpu_without_its_driver_does_not_train_on_its_cpu() {
    if Path::new("/dev/nvidiactl").exists() {
        // The worker would find the driver, and rightly use the GPU.
        return;
    }
    let home = Home::empty();
    fs::create_dir_all(home.path("gke/dev")).unwrap();
    fs::write(home.path("gke/dev/nvidiactl"), "").unwrap();
    for (variable, value) in [("SEDCOORD_SYSTEM_ROOT", "gke"), ("NVIDIA_VISIBLE_DEVICES", "GPU-8d2f")] {
        let mut worker = home.command("coord-worker", "--coordinator 127.0.0.1:1 --exit-when-idle 1");
        worker.env_remove("SEDCOORD_DEVICES").env("SEDCOORD_TOKEN", "a-token-for-tests").env(variable, value);
        assert!(ended_with(2, worker.output().unwrap()).1.contains("a GPU that libtorch cannot use"));
    }
}
