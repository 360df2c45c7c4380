//! Data sets as users bring them.

mod annotations;
mod bad_input;
mod check;
mod classes;
mod hold_out;
mod inspect;
mod lab;
mod own_files;
mod reference;
mod seen;
mod synth;
mod windows;
