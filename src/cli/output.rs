//! Standard output for a report. A reader that stops early, as `head` does, is no error, and the command's other
//! work goes on.

use std::io::{self, ErrorKind, Write};

struct Stdout;

pub fn stdout() -> impl Write {
    Stdout
}

fn unless_unread<T>(result: io::Result<T>, otherwise: T) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(otherwise) } else { Err(error) })
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_unread(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_unread(io::stdout().flush(), ())
    }
}
