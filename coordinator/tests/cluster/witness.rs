//! A sweep that runs through a fault, and shows afterwards whether anything was lost.

use std::fs;
use std::process::Command;

use crate::site::{Process, Site, expect};
use crate::stand_in::{self, RUNS_UNTIL_TOLD, SLOW};

/// One job that trains until it is told to finish, one that waits behind it, and a client that waits for both.
pub struct Witness<'a> {
    site: &'a Site,
    coordinators: String,
    client: Process,
    _worker: Process,
}

pub fn site() -> Site {
    let site = Site::new(&format!("seeds = [{RUNS_UNTIL_TOLD}, 42]"));
    fs::write(site.path("data").join(SLOW), "").unwrap();
    site
}

pub fn worker(site: &Site, coordinators: &str) -> Command {
    site.command(std::env::current_exe().unwrap(), &format!("--coordinator {coordinators} --devices cpu"))
}

impl<'a> Witness<'a> {
    /// Returns once the first job is training.
    pub fn start(site: &'a Site, coordinators: &str) -> Self {
        let client =
            Process::start(site.coord(&format!("submit s.toml --wait --json --coordinator {coordinators}")));
        let worker = Process::start(worker(site, coordinators));
        site.wait_for_checkpoint();
        Self { site, coordinators: coordinators.into(), client, _worker: worker }
    }

    /// Lets the sweep finish. No task may have begun twice, and every file must be whole.
    pub fn assert_nothing_was_lost(self) {
        fs::write(self.site.path("data/finish"), "").unwrap();
        let (status, results) = self.client.finish();
        assert_eq!(status, 0, "{results:#}");
        let begun = ["inspect", "meter", "train", "evaluate"].map(|kind| self.site.begun(kind));
        assert_eq!(begun, [1, 1, 2, 4], "{results:#}");
        for job in results["jobs"].as_array().unwrap() {
            assert!(job["attempts"] == 1 && job["energy"]["train_joules"].as_f64().is_some(), "{job:#}");
            assert!(fs::read(job["model"].as_str().unwrap()).unwrap() == stand_in::model());
        }
        let ask = |arguments: String| {
            expect(0, self.site.coord(&format!("{arguments} --coordinator {}", self.coordinators))).0
        };
        let id = results["jobs"][0]["id"].as_str().unwrap();
        let last_step = fs::read_to_string(self.site.path("data/step")).unwrap();
        assert_eq!(ask(format!("fetch {id} checkpoint --out -")), last_step);
        assert_eq!(ask(format!("logs {id}")), stand_in::log(last_step.parse().unwrap()));
    }
}
