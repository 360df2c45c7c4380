//! The file that `--tune` prints and `--postprocess` reads.

use std::io::Read;
use std::path::Path;

use sedcoord_metrics::PostProcess;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// Ten times what the most classes need.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    version: u32,
    postprocess: T,
}

pub(super) fn to_json(postprocess: PostProcess) -> String {
    super::to_json(&Saved { version: VERSION, postprocess })
}

pub(super) fn read(path: &Path) -> sedcoord_metrics::Result<PostProcess> {
    parse(path).map_err(|cause| sedcoord_metrics::Error::Invalid(format!("{}: {cause}", path.display())))
}

fn parse(path: &Path) -> Result<PostProcess, Box<dyn std::error::Error>> {
    let text = std::io::read_to_string(std::fs::File::open(path)?.take(MAX_BYTES))?;
    let text = text.trim_start_matches('\u{feff}');
    let Saved::<serde::de::IgnoredAny> { version, .. } = serde_json::from_str(text)?;
    if version > VERSION {
        return Err(format!("its format is version {version}, and this release reads up to {VERSION}").into());
    }
    Ok(serde_json::from_str::<Saved<_>>(text)?.postprocess)
}
