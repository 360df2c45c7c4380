//! A sweep file from a configuration of the DESED_task recipes of 2021 to 2024.

mod config;
mod sets;
mod settings;

use std::path::Path;

use sedcoord_data::discover;

use self::config::Config;
use super::Draft;
use crate::BadInput;

/// Drafts the file at `path` from the YAML file `recipe`, with the data in `folder` if that is given. All three are
/// absolute. With the draft comes a line for each key that it does not carry over.
pub fn from_recipe(
    recipe: &Path,
    folder: Option<&Path>,
    path: &Path,
) -> Result<(Draft, Vec<String>), BadInput> {
    let mut config = Config::load(recipe)?;
    let mut draft = Draft::new(path, &recipe.file_stem().unwrap_or_default().to_string_lossy());
    draft.head(format!("Converted from {} by `coord init`.", recipe.display()));
    let named = sets::convert(&mut config, folder.is_some());
    draft.set_data(
        &folder.map_or(Ok(named), |folder| discover(folder, &Default::default())).map_err(BadInput::of)?,
    );
    settings::convert(&mut config, &mut draft);

    let lost = config.into_lost();
    if !lost.is_empty() {
        draft.head("Not carried over:");
        lost.iter().for_each(|line| draft.head(format!("- {line}")));
    }
    Ok((draft, lost))
}
