//! The coord-worker command: the agent and the tasks that it runs.
