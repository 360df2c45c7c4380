//! What a file means when it is submitted under the name of a sweep that began with other defaults.

use std::collections::HashSet;

use serde_json::json;

use super::{Sweep, Trial, read_in};
use crate::defaults::Defaults;
use crate::{Method, TaskKind};

impl Sweep {
    /// The sweep as a coordinator stores it, in the place of `earlier` if there is one.
    ///
    /// While the file still describes one of `earlier`'s trials, all of it is read with that sweep's defaults.
    /// Otherwise an upgrade would train an unchanged file again, or compare a new trial with unlike older ones.
    pub fn succeeding(self, earlier: Option<&Sweep>) -> Sweep {
        let continued = earlier.filter(|earlier| earlier.defaults != self.defaults).and_then(|earlier| {
            let known: HashSet<String> = earlier.trials.iter().map(experiment).collect();
            let sweep = self.read_again(earlier.defaults).filter(|sweep| sweep.name == self.name)?;
            sweep.trials.iter().any(|trial| known.contains(&experiment(trial))).then_some(sweep)
        });
        let mut sweep = continued.unwrap_or(self);
        // An edited comment must not make a new revision.
        sweep.source.take_if(|_| sweep.search.method != Method::Tpe);
        sweep
    }

    /// The keys whose defaults are not those that `earlier` had.
    pub fn changed_defaults(&self, earlier: &Sweep) -> &'static [&'static str] {
        self.defaults.changed_since(earlier.defaults)
    }

    pub(super) fn read_again(&self, defaults: Defaults) -> Option<Sweep> {
        let (text, folders) = self.source.as_ref()?;
        read_in(text, folders.clone(), defaults).ok()
    }
}

/// Trials for which this is equal train alike on the same files, wherever those are.
fn experiment(Trial { settings, .. }: &Trial) -> String {
    json!([settings.reads(TaskKind::Train), settings.data.without_paths()]).to_string()
}
