//! First sweep files: from a folder of data, or from a configuration of the DESED_task recipe.

mod draft;
mod folder;
mod recipe;

use draft::Draft;
pub use folder::from_folder;
pub use recipe::from_recipe;
