//! Messages for whoever runs the program.

use std::fmt::Display;
use std::io::{self, Write};

/// Prints in one write, so that other processes' lines stay apart. A passing test would hide `eprintln`.
pub(crate) fn print_line(message: impl Display) {
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}
