//! Compiles the `.proto` files with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=sedcoord");
    let descriptors = protox::compile(["sedcoord/v1/api.proto", "sedcoord/v1/rank.proto"], ["."])?;
    // Ordered maps encode the same record to the same bytes.
    let mut builder = tonic_prost_build::configure().btree_map(".");
    for printed in
        ["StatusReply", "SweepStatus", "RunningTask", "WaitingTasks", "FailedTask", "WorkerStatus", "Losses"]
    {
        builder = builder.message_attribute(format!(".sedcoord.v1.{printed}"), "#[derive(serde::Serialize)]");
    }
    Ok(builder.compile_fds(descriptors)?)
}
