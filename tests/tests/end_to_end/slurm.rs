//! `examples/slurm.sbatch` under a real Slurm.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use sedcoord_services::{Slurm, wait_for};
use sedcoord_tests::{Home, Running, Tensors, inside, json, signal, succeeded};

/// The process of the rank that this job of the array is running.
fn rank_of(home: &Home, index: u32) -> Option<String> {
    let marks = [
        format!("HOME={}\0", home.path("").display()),
        format!("SLURM_ARRAY_TASK_ID={index}\0"),
        "SEDCOORD_RANK=0\0".into(),
    ];
    let process = inside(Path::new("/proc")).find(|process| {
        let environment = fs::read_to_string(process.join("environ"));
        environment.is_ok_and(|environment| marks.iter().all(|mark| environment.contains(mark)))
    });
    Some(process?.file_name()?.to_str()?.into())
}

#[test]
fn an_array_goes_through_a_scancel_and_a_time_limit_to_the_same_weights_needs_slurm() {
    let (home, slurm) = (Home::with_sounds(), Slurm::start(2));
    home.write_sweep(
        "s",
        "seeds = [1, 2]",
        "epochs = 6\n[[variants]]\nname = 'long'\ntrain.steps_per_epoch = 100\n",
    );
    let server = home.serve();
    let coord = |arguments: &str| home.command("coord", &format!("{arguments} --coordinator {}", server.api));
    let ask_slurm =
        |program, arguments: &[&str]| succeeded(slurm.command(program).args(arguments).output().unwrap());

    // The node has room for two of the three, and they share the cache in the home folder.
    let worker = home.command("coord-worker", "");
    let programs = Path::new(worker.get_program()).parent().unwrap();
    let mut sbatch = slurm.command("sbatch");
    sbatch.args([
        "--parsable",
        "--array=1-3",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/slurm.sbatch"),
    ]);
    sbatch.current_dir(home.path("")).env("HOME", home.path("")).env("SEDCOORD_COORDINATOR", &server.api);
    sbatch.env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
    sbatch.env("SEDCOORD_DEVICES", "cpu").env("SEDCOORD_THREADS", "1");
    let array = succeeded(sbatch.output().unwrap()).trim().to_owned();
    let workers_in = |state: &str| succeeded(coord("workers").output().unwrap()).matches(state).count();
    wait_for(|| (workers_in("ready") == 2).then_some(()));
    let mut client = Running(coord("submit s.toml --wait --json").stdout(Stdio::piped()).spawn().unwrap());

    // Both ranks are held in mid-training, since Slurm looks at time limits only twice a minute.
    let attempts = || inside(&home.path(".cache/sedcoord/features/attempts")).flat_map(|host| inside(&host));
    wait_for(|| {
        (attempts().filter(|attempt| attempt.join("output/curve.jsonl").exists()).count() == 2).then_some(())
    });
    let ranks = [1, 2].map(|index| wait_for(|| rank_of(&home, index)));
    signal("STOP", &ranks);
    ask_slurm("scancel", &[&format!("{array}_1")]);
    let has_ended = |index: u32, state: &str| {
        let job = format!("--jobs={array}_{index}");
        wait_for(|| {
            (ask_slurm("squeue", &["--noheader", "--states=all", "--format=%T", &job]).trim() == state)
                .then_some(())
        });
    };
    has_ended(1, "CANCELLED");
    ask_slurm("scontrol", &["update", &format!("JobId={array}_2"), "TimeLimit=1"]);
    wait_for(|| (workers_in("leaving") == 1).then_some(()));
    signal("CONT", [&ranks[1]]);
    // The worker has left in order, so the limit itself is never reached.
    has_ended(2, "COMPLETED");

    let results = client.printed();
    let undisturbed = json(&succeeded(home.coord("run s.toml --json")));
    for index in 0..2 {
        let job = &results["jobs"][index];
        assert!(job["state"] == "succeeded" && job["attempts"] == 2, "{job:#}");
        let log = succeeded(coord(&format!("logs {}", job["id"].as_str().unwrap())).output().unwrap());
        assert!(log.contains("stopping, as a signal asked") && log.contains("carrying on after"), "{log}");
        assert!(
            Tensors::at(&job["model"]).tensors == Tensors::at(&undisturbed["jobs"][index]["model"]).tensors
        );
    }
}
