//! An installation from a tarball, far from the checkout and from the libtorch that it was built with.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use sedcoord_tests::{Home, ended_with, json, succeeded};

/// Runs a line of bash in `home`, with the installation's programs first on the path.
fn bash(home: &Home, line: &str) -> Output {
    let mut command = Command::new("bash");
    command.args(["-c", line]).current_dir(home.path("")).env_clear().env("HOME", home.path(""));
    command.env("PATH", format!("{}:/usr/bin:/bin", home.path("moved/bin").display())).output().unwrap()
}

/// The state and detail of the last finding on `subject`.
fn finding(report: &str, subject: &str) -> String {
    let findings = json(report);
    let found = findings.as_array().unwrap().iter().rfind(|finding| finding["subject"] == subject);
    found.map(|found| format!("{} {}", found["state"], found["detail"])).unwrap_or_default()
}

#[test]
fn the_tarball_works_once_it_is_given_a_libtorch_and_the_doctor_says_what_is_wrong() {
    let (home, libtorch) = (Home::empty(), PathBuf::from(std::env::var_os("LIBTORCH").unwrap()));
    let binaries = Path::new(home.command("coord", "").get_program()).with_file_name("");
    let dist = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/dist");
    succeeded(Command::new(dist).arg(binaries).arg(home.path("")).output().unwrap());
    succeeded(bash(&home, "tar -xf sedcoord-*.tar.gz && mv sedcoord-*/ moved"));
    let doctor =
        |status, subject| finding(&ended_with(status, bash(&home, "coord doctor --json")).0, subject);
    assert!(
        doctor(1, "libtorch").contains("finds none; give it libtorch 2.11 with `sedcoord-libtorch fetch`")
    );

    let header = "old/include/torch/headeronly/version.h";
    let old = format!(
        "mkdir -p old/lib $(dirname {header}) && echo '\"2.9.1\"' >{header} && ln -s '{}'/lib/*.so old/lib",
        libtorch.display()
    );
    succeeded(bash(&home, &old));
    assert!(ended_with(2, bash(&home, "sedcoord-libtorch use old")).1.contains("is not libtorch 2.11"));
    succeeded(bash(&home, "mkdir -p moved/lib/sedcoord && ln -s \"$PWD/old\" moved/lib/sedcoord/libtorch"));
    assert!(doctor(1, "libtorch").contains("old is 2.9.1"));

    std::os::unix::fs::symlink(&libtorch, home.path("their torch")).unwrap();
    succeeded(bash(&home, "sedcoord-libtorch use 'their torch'"));
    let report = succeeded(bash(&home, "CUDA_VISIBLE_DEVICES= SEDCOORD_SYSTEM_ROOT=old coord doctor --json"));
    assert!(finding(&report, "libtorch").starts_with("\"ok\" \"2.11."), "{report}");
    assert!(finding(&report, "kernels").starts_with("\"ok\" \"tuned"), "{report}");
    assert!(finding(&report, "CPU meter").contains("\"warning\" \"energy is estimated"), "{report}");

    fs::remove_file(home.path("moved/bin/coord-worker")).unwrap();
    assert!(doctor(1, "coord-worker").contains("must be beside `coord`"));
    assert!(succeeded(bash(&home, "coord predict --help")).contains("--audacity"));
    let complete = "source moved/share/bash-completion/completions/coord; COMP_WORDS=(coord predict --aud) COMP_CWORD=2; \
        _coord coord --aud predict; echo ${COMPREPLY[@]}";
    assert_eq!(succeeded(bash(&home, complete)), "--audacity\n");
}
