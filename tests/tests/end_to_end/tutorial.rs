//! The tutorial's own commands, as a reader types them.

use std::fs;

use sedcoord_tests::{Home, json, number, succeeded};

#[test]
fn the_tutorial_ends_with_a_model_that_finds_events() {
    let blocks = include_str!("../../../docs/tutorial.md").split("```sh\n").skip(1);
    let script: String = blocks.map(|block| block.split_once("```").unwrap().0).collect();
    let home = Home::empty();
    let printed = succeeded(home.shell(&script));
    assert!(
        printed.contains("No errors, 0 warnings") && printed.contains("succeeded (2 trials"),
        "{printed}"
    );
    assert!(fs::read_to_string(home.path("report.html")).unwrap().contains("<svg"));
    assert_eq!(fs::read_dir(home.path("labels")).unwrap().count(), 120);

    let truth =
        "--truth sounds/metadata/validation/validation.tsv --audio sounds/audio/validation/validation";
    let scores = json(&succeeded(home.coord(&format!("score {truth} --detections detections.tsv --json"))));
    assert!(number(&scores["intersection_f1"]) > 0.8, "{scores}");
}
