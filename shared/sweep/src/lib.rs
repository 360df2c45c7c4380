//! The sweep file and the settings of a job.
