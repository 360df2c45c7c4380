//! First sweep files: from a folder of data, or from a configuration of the DESED_task recipe.

mod columns;
mod draft;
mod folder;
mod recipe;

pub use columns::ColumnArgs;
use draft::Draft;
pub use folder::from_folder;
pub use recipe::from_recipe;
