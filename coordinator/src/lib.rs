//! The coord command: planner, scheduler, store and command line.
