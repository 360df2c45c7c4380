//! Tables of events, tags, durations and scores.
