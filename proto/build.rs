//! Compiles the `.proto` files with protox, so that building needs no `protoc`.

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=sedcoord");
    let files = ["api", "leadership", "rank"].map(|name| format!("sedcoord/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    std::fs::write(format!("{}/descriptors.bin", std::env::var("OUT_DIR")?), descriptors.encode_to_vec())?;
    // Ordered maps encode the same record to the same bytes.
    let mut builder = tonic_prost_build::configure().btree_map(".");
    for printed in [
        "StatusReply",
        "SweepStatus",
        "RunningTask",
        "WaitingTasks",
        "FailedTask",
        "WorkerStatus",
        "Fault",
        "Losses",
        "Outlook",
        "WaitingJob",
        "Changed",
        "Drained",
        "Estimate",
    ] {
        builder = builder.message_attribute(format!(".sedcoord.v1.{printed}"), "#[derive(serde::Serialize)]");
    }
    Ok(builder.compile_fds(descriptors)?)
}
