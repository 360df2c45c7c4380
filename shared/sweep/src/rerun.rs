//! Writing settings as a sweep file.

use serde::Serialize;

use crate::Settings;
use crate::validate::MAX_NAME_CHARS;

impl Settings {
    /// A sweep file that runs these settings with `seeds`. It is called `name`, shortened if need be, and `suffix`.
    /// Defaults are spelled out, and paths stay absolute, so it means the same anywhere.
    pub fn to_sweep_file(&self, name: &str, suffix: &str, seeds: &[u64]) -> Result<String, toml::ser::Error> {
        #[derive(Serialize)]
        struct Head<'a> {
            name: String,
            seeds: &'a [u64],
        }
        let name = name.chars().take(MAX_NAME_CHARS - suffix.len()).chain(suffix.chars()).collect();
        Ok(format!("{}\n{}", toml::to_string(&Head { name, seeds })?, toml::to_string(self)?))
    }
}
