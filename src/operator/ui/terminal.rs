//! Reads a line from the terminal in a way that can be given up. A thread that waits in a read would keep the line.

use std::io::{self, stdin};
use std::time::Duration;

use rustix::io::{ioctl_fionread, read};
use rustix::process::getpgrp;
use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A background job that touches its terminal is stopped. A terminal that controls no job stops nobody.
pub fn is_in_foreground() -> bool {
    tcgetpgrp(stdin()).ok().is_none_or(|foreground| foreground == getpgrp())
}

pub fn drop_what_was_typed() -> io::Result<()> {
    Ok(tcflush(stdin(), QueueSelector::IFlush)?)
}

/// A terminal hands over a whole line at a time.
pub async fn read_line() -> io::Result<String> {
    while ioctl_fionread(stdin())? == 0 {
        sleep(POLL_INTERVAL).await;
    }
    let mut line = [0; 4096];
    let length = read(stdin(), &mut line)?;
    Ok(String::from_utf8_lossy(&line[..length]).into_owned())
}
