//! `coord-worker cache`: shows and prunes the cached features and embeddings.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use clap::Subcommand;
use sedcoord_cache::Entry;
use serde_json::{Value, json};

use crate::failure::BadInput;
use crate::output::print;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Enough of a digest to tell weights apart.
const SHOWN_CHARS: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The cache [default: sedcoord/features in the user's cache folder]
    #[arg(long, env = "SEDCOORD_CACHE", value_name = "DIR", global = true)]
    cache: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List what is cached. This is the default
    List,
    /// Remove what no running job is using
    Prune {
        /// Remove only these [default: all]
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Remove only what no job has begun to use for this many days
        #[arg(long, value_name = "DAYS", default_value_t = 0)]
        unused_days: u16,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let dir = sedcoord_agent::cache_dir(args.cache)?;
    let entries =
        sedcoord_cache::list(&dir).with_context(|| format!("cannot read the cache {}", dir.display()))?;
    if let Some(Command::Prune { ids, .. }) = &args.command
        && let Some(id) = ids.iter().find(|&id| entries.iter().all(|entry| entry.id != *id))
    {
        bail!(BadInput(format!("the cache has no {id:?}; `coord-worker cache` lists what it has")));
    }
    let mut rows = Vec::new();
    for entry in entries {
        let state = match &args.command {
            Some(Command::Prune { ids, unused_days })
                if (ids.is_empty() || ids.contains(&entry.id))
                    && age(&entry) >= DAY * u32::from(*unused_days) =>
            {
                let removed = entry.prune().with_context(|| format!("cannot remove {}", entry.id))?;
                if removed { "removed" } else { "in use" }
            }
            _ if entry.in_use => "in use",
            _ => "idle",
        };
        rows.push((entry, state));
    }
    if args.json {
        let collections: Vec<_> = rows.iter().map(|(entry, state)| as_json(entry, state)).collect();
        return print(&format!(
            "{:#}\n",
            json!({"folder": dir.to_string_lossy(), "collections": collections})
        ));
    }
    let line = |[id, kind, size, unused, state, settings]: [&str; 6]| {
        format!("{id:<14}{kind:<14}{size:>10}{unused:>13}  {state:<9}{settings}\n")
    };
    let mut table = line(["ID", "Holds", "Size", "Last used", "State", "Settings"]);
    for (entry, state) in &rows {
        let unused = format!("{} d ago", age(entry).as_secs() / DAY.as_secs());
        table += &line([&entry.id, entry.kind, &size(entry.bytes), &unused, state, &brief(&entry.settings)]);
    }
    let kept = rows.iter().filter(|(_, state)| *state != "removed").map(|(entry, _)| entry.bytes).sum();
    print(&format!("{table}\n{} in {}\n", size(kept), dir.display()))
}

fn age(entry: &Entry) -> Duration {
    entry.last_used.elapsed().unwrap_or_default()
}

fn as_json(entry: &Entry, state: &str) -> Value {
    let last_used = entry.last_used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    json!({
        "id": entry.id,
        "kind": entry.kind,
        "bytes": entry.bytes,
        "last_used_unix_s": last_used.as_secs(),
        "state": state,
        "settings": entry.settings,
    })
}

fn size(bytes: u64) -> String {
    let (scale, unit) = if bytes < 1_000_000_000 { (1e6, "MB") } else { (1e9, "GB") };
    format!("{:.1} {unit}", bytes as f64 / scale)
}

/// The settings that tell most collections apart. `--json` has them all.
fn brief(settings: &Value) -> String {
    let keys = ["extractor", "fusion", "layer", "size", "weights", "n_fft", "hop", "n_mels", "clip_seconds"];
    let shown = keys
        .into_iter()
        .filter(|key| !settings[key].is_null())
        .map(|key| format!("{key}={:.SHOWN_CHARS$}", settings[key].to_string().trim_matches('"')));
    shown.collect::<Vec<_>>().join(" ")
}
