//! Jobs that are killed, preempted, or left without room or peers.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sedcoord_services::wait_for;
use sedcoord_tests::{Home, Running, Tensors, ended_with, inside, json, number, signal, succeeded};

fn start(mut command: Command) -> Running {
    Running(command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
}

/// The train task's stored file of this attempt, if it is there.
fn stored(home: &Home, attempt: u32, name: &str) -> Option<PathBuf> {
    let mut attempts = inside(&home.path("state/artifacts")).map(|task| task.join(attempt.to_string()));
    let folder = attempts
        .find(|attempt| attempt.join("curve.jsonl").exists() || attempt.join("last.safetensors").exists())?;
    Some(folder.join(name)).filter(|file| file.exists())
}

/// The whole epochs, and the further steps, of this attempt's stored checkpoint.
fn position(home: &Home, attempt: u32) -> (usize, u64) {
    let file = stored(home, attempt, "last.safetensors").expect("the attempt stored a checkpoint");
    let notes = Tensors::at(&file.to_str().into()).notes;
    (
        json(&notes["curve"]).as_array().unwrap().len(),
        number(&json(&notes["unfinished_epoch"])["steps"]) as u64,
    )
}

/// Returns as the first rank of a worker with this cache is about to take its first step.
fn wait_for_training(cache: &Path) {
    let attempts = || inside(&cache.join("attempts")).flat_map(|agent| inside(&agent));
    wait_for(|| attempts().find(|attempt| attempt.join("output/curve.jsonl").exists()));
}

#[test]
fn a_killed_run_carries_on_to_the_bits_of_an_unbroken_one() {
    let home = Home::with_sounds();
    home.write_sweep("long", "", "epochs = 6\n[[variants]]\nname = \"slow\"\ntrain.steps_per_epoch = 100\n");
    let run =
        |cache: &str| home.command("coord", &format!("run long.toml --state state --cache {cache} --json"));
    let killed = start(run("cache1"));
    home.wait_for_checkpoint("state");
    drop(killed);

    let [sound, _] = [2, 3].map(|attempt| {
        let mut interrupted = start(run("cache2"));
        wait_for_training(&home.path("cache2"));
        // Ctrl-C reaches the whole process group.
        signal("INT", [format!("-{}", interrupted.0.id())]);
        assert_eq!(interrupted.0.wait().unwrap().code(), Some(130));
        position(&home, attempt)
    });
    assert!(sound.0 > 0 && sound.1 > 0, "{sound:?} is not within a later epoch");
    let latest = stored(&home, 3, "last.safetensors").unwrap();
    let mut bytes = fs::read(&latest).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(latest, bytes).unwrap();

    let mut unbroken = start(home.command("coord", "run long.toml --cache cache1 --json"));
    let resumed = json(&succeeded(run("cache2").output().unwrap()))["jobs"][0].take();
    let log = fs::read_to_string(resumed["log"].as_str().unwrap()).unwrap();
    assert!(resumed["attempts"] == 4 && log.contains("fails its checksum"), "{log}");
    assert!(log.contains("carrying on after epoch"), "{log}");
    let unbroken = unbroken.printed()["jobs"][0].take();
    assert!(Tensors::at(&resumed["model"]) == Tensors::at(&unbroken["model"]));
    let [last, unbroken_last] = [&resumed, &unbroken]
        .map(|job| Tensors::at(&job["model"].as_str().unwrap().replace("model.safe", "last.safe").into()));
    assert!(last.tensors == unbroken_last.tensors);
    assert_eq!(
        resumed["tests"]["dev_test"]["teacher"]["psds1"],
        unbroken["tests"]["dev_test"]["teacher"]["psds1"]
    );
    let [loss, unbroken_loss] = [&resumed, &unbroken].map(|job| {
        let curve = fs::read_to_string(job["curve"].as_str().unwrap()).unwrap();
        curve.lines().map(|line| number(&json(line)["strong_loss"])).sum::<f64>()
    });
    assert!((loss - unbroken_loss).abs() < 1e-9, "{loss} {unbroken_loss}");
}

#[test]
fn two_ranks_take_checkpoints_within_an_epoch_by_time_and_whoever_is_signalled() {
    let home = Home::with_sounds();
    let endless =
        "epochs = 1\ndevices = 2\n[[variants]]\nname = \"endless\"\ntrain.steps_per_epoch = 100000\n";
    home.write_sweep("wide", "", endless);
    let server = home.serve();
    succeeded(home.coord(&format!("submit wide.toml --coordinator {}", server.api)));
    let worker = |seconds: u32| {
        let options = format!(
            "--coordinator {} --devices cpu,cpu --cache cache --checkpoint-seconds {seconds}",
            server.api
        );
        let worker = start(home.command("coord-worker", &options));
        wait_for_training(&home.path("cache"));
        worker
    };

    // Kubernetes signals the agent.
    let mut agent = worker(3600);
    signal("TERM", [agent.0.id()]);
    assert!(agent.0.wait().unwrap().success());
    let first = position(&home, 1);

    // Slurm signals every process.
    let mut agent = worker(3600);
    signal("TERM", [agent.0.id(), home.rank(0), home.rank(1)]);
    assert!(agent.0.wait().unwrap().success());
    let second = position(&home, 2);
    assert!((0, 0) < first && first < second, "{first:?} {second:?}");

    let _agent = worker(1);
    wait_for(|| stored(&home, 3, "last.safetensors"));
    let by_time = position(&home, 3);
    assert!(second < by_time && by_time.0 == 0, "{by_time:?}");

    // A job that spans workers loses one of them.
    signal("TERM", [home.rank(1)]);
    let logs = format!("logs wide-endless-t1-s42 --coordinator {}", server.api);
    let log =
        wait_for(|| Some(succeeded(home.coord(&logs))).filter(|log| log.matches("carrying on").count() == 3));
    assert_eq!(log.matches("stopping, as a signal asked").count(), 3, "{log}");
    assert!(log.contains(&format!("carrying on after epoch 0 and {} steps", second.1)), "{log}");
}

#[test]
fn a_job_waits_while_its_workers_disk_is_full() {
    let home = Home::with_sounds();
    home.write_sweep("full", "", "epochs = 15\n");
    fs::create_dir_all(home.path("cache/attempts")).unwrap();
    let run = home.command("coord", "run full.toml --state state --cache cache --json");
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-ec"]);
    command.args(["mount -t tmpfs -o size=16m tmpfs cache/attempts; exec \"$@\"", "sh"]);
    command.arg(run.get_program()).args(run.get_args()).current_dir(home.path(""));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut run = start(command);

    let cache = PathBuf::from(format!("/proc/{}/cwd/cache", run.0.id()));
    wait_for_training(&cache);
    let mut filler = File::create(cache.join("attempts/filler")).unwrap();
    wait_for(|| {
        // The job frees a little whenever it replaces a file.
        std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
        fs::read_to_string(stored(&home, 1, "log.txt")?).ok().filter(|log| log.contains("waiting for room"))
    });
    filler.set_len(0).unwrap();
    let job = &run.printed()["jobs"][0];
    assert!(job["state"] == "succeeded" && job["attempts"] == 1, "{job}");
}

#[test]
fn a_rank_does_not_wait_for_a_peer_whose_features_make_no_progress() {
    let home = Home::with_sounds();
    home.write_sweep("wide", "", "epochs = 1\n");
    succeeded(home.coord("run wide.toml --cache warm"));
    // The second worker's rank finds its features locked, as they are while the cache is pruned.
    let kind = inside(&home.path("warm"))
        .find(|kind| kind.file_name().unwrap().to_str().unwrap().starts_with("mels"));
    let lock = inside(&kind.unwrap()).find(|file| file.extension().is_some()).unwrap();
    let lock = home.path("stuck").join(lock.strip_prefix(home.path("warm")).unwrap());
    fs::create_dir_all(lock.parent().unwrap()).unwrap();
    let lock = File::create(lock).unwrap();
    lock.lock().unwrap();

    home.write_sweep("wide", "", "epochs = 1\ndevices = 2\n");
    let server = home.serve();
    let _workers = ["--cache warm --stall-seconds 3", "--cache stuck --stall-seconds 3600"].map(|options| {
        start(home.command("coord-worker", &format!("--coordinator {} {options}", server.api)))
    });
    let submit = format!("submit wide.toml --coordinator {} --wait --json", server.api);
    let job = &json(&ended_with(1, home.coord(&submit)).0)["jobs"][0];
    assert!(job["error"].as_str().unwrap().contains("no progress for 3 s"), "{job}");
}
