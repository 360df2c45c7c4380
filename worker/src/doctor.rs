//! The worker's part of `coord doctor`.

use sedcoord_commands::finding::{Finding, State};
use sedcoord_proto::CudaDevice;
use sedcoord_sweep::Settings;

use crate::compute;
use crate::failure::catching;
use crate::inference::Engine;
use crate::output::print;

const CLASSES: usize = 10;

pub fn run(options: &sedcoord_agent::Options, gpus: &[CudaDevice]) -> anyhow::Result<()> {
    let cuda = tch::utils::has_cudart().then(tch::utils::version_cudart);
    let mut findings = sedcoord_agent::diagnose(options, gpus, cuda);
    for index in 0..gpus.len() {
        let fault = compute::probe(tch::Device::Cuda(index)).err();
        findings.extend(
            fault.map(|error| State::Fault.of(&format!("cuda:{index} kernels"), format!("{error:#}"))),
        );
    }
    findings.extend(cuda.map(|_| match sedcoord_native::cuda::nvrtc_version() {
        Ok(version) => State::Ok.of("NVRTC", version),
        Err(error) => State::Warning.of("NVRTC", format!("{error}, so a GPU would take the plain path")),
    }));
    findings.push(kernels().unwrap_or_else(|error| State::Fault.of("kernels", format!("{error:#}"))));
    // Libraries may print too, so the answer has a line to itself.
    print(&format!("\n{}\n", serde_json::to_string(&findings)?))
}

/// The check that every job starts with, on the recipe's network.
fn kernels() -> anyhow::Result<Finding> {
    let device = compute::start(None, None)?;
    let Engine { path, fallback, .. } = catching(|| Engine::new(&Settings::default(), CLASSES, device))?;
    let place = if device.is_cuda() { "cuda:0" } else { "the CPU" };
    Ok(match fallback {
        None => State::Ok.of("kernels", format!("{path} on {place}")),
        Some(cause) => {
            State::Warning.of("kernels", format!("{path} on {place}, because on the tuned path {cause}"))
        }
    })
}
