//! The names of the files that tasks read and write.

/// The clips, digests and splits that inspection froze.
pub const MANIFEST: &str = "manifest.json";
/// The best epoch's student and teacher.
pub const MODEL: &str = "model.safetensors";
/// The complete training state from which another attempt carries on.
pub const CHECKPOINT: &str = "last.safetensors";
/// The checkpoint before it, which the coordinator keeps beside it in case that one is corrupt.
pub const PREVIOUS_CHECKPOINT: &str = "previous.safetensors";
/// Losses and validation scores, a line an epoch.
pub const CURVE: &str = "curve.jsonl";
/// Frame scores on a test set.
pub const SCORES: &str = "scores.safetensors";
/// The PSD-ROC curves and resampled scores on a labelled test set.
pub const DETAIL: &str = "detail.json";
/// What an attempt's process wrote to standard error. The agent stores it; every attempt's is kept.
pub const LOG: &str = "log.txt";

/// The name of a rank's log: [`LOG`] for rank 0, then `rank1.log.txt` and so on.
pub fn log_of(rank: u32) -> String {
    if rank == 0 { LOG.into() } else { format!("rank{rank}.{LOG}") }
}

impl crate::Artifact {
    /// Another file of the same attempt.
    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }
}

/// How much of an artifact travels in one message; well under gRPC's limit of 4 MiB.
pub const CHUNK_BYTES: usize = 1 << 20;

/// Whether `name` can be joined to a folder without leaving it.
pub fn is_plain_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_file_names_pass() {
        assert!([MANIFEST, MODEL, CHECKPOINT, CURVE, SCORES, LOG].into_iter().all(is_plain_name));
        assert!(
            !["", ".", "..", "../x", "a/b", "/x", "a\0", &"x".repeat(129)].into_iter().any(is_plain_name)
        );
    }
}
