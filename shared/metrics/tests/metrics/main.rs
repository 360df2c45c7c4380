//! The metrics, through their public interface.

mod departures;
mod files;
mod golden;
mod naive;
mod postprocess;
mod support;
mod twin;
mod uncertainty;
