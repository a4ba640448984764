//! Keeps background jobs alive.
//!
//! sandboxd closes a command's pipes 5 s after it ends, and a job that still holds them would die at its next write.
//! So something else in the sandbox has to go on reading them.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::process::{Process, Processes, Variables};

/// Wraps a command that visibly starts a job. Each output stream passes through a relay: a `cat` that copies it to
/// sandboxd, and discards the rest once sandboxd stops reading. Relays cost seven processes, so not every command gets
/// them.
const WITH_RELAYS: &str = r#"exec </dev/null
pipes=$(mktemp -d 2>/dev/null) && mkfifo "$pipes/1" "$pipes/2" 2>/dev/null || exec /bin/sh -c "$1"
{ cat 2>/dev/null; exec cat >/dev/null 2>&1; } <"$pipes/1" &
{ cat >&2 2>/dev/null; exec cat >/dev/null 2>&1; } <"$pipes/2" &
exec >"$pipes/1" 2>"$pipes/2"
rm -r "$pipes"
exec /bin/sh -c "$1""#;

/// Wraps any other command. Its shell keeps sandboxd's stdin pipe on a descriptor that programs do not inherit, so a
/// write to that pipe fails once the shell is gone.
const WITH_TRIPWIRE: &str = r#"eval "set --; $1" </dev/null"#;

/// A spare reader, for a job that a script or a program starts.
///
/// It opens each output pipe of sandboxd, its parent, without reading. When its stdin ends, it drains those that
/// sandboxd has closed by then. The others belong to commands that still run. During a redirection, a shell keeps its
/// output on a descriptor from 10 up.
const SPARE_READER: &str = r#"exec 3<&0 >/dev/null 2>&1
for pipe in /proc/$PPID/fd/*; do
  [ -p "$pipe" ] || continue
  for output in /proc/[0-9]*/fd/[12] /proc/[0-9]*/fd/1[0-9]; do
    [ "${output%/fd/*}" != "/proc/$PPID" ] && [ "$output" -ef "$pipe" ] || continue
    { read -r _ <&3; [ "$pipe" -ef /proc/self/fd/0 ] || exec cat; } <"$pipe" &
    break
  done
done
read -r _"#;

/// Succeeds if a command has ended and sandboxd has yet to collect it: a zombie child that leads its group.
const ANY_ENDED: &str = r#"for process in /proc/[0-9]*; do
  read -r stat <"$process/stat" && case ${stat##*) } in "Z $PPID ${process#/proc/} "*) exit 0 ;; esac
done
exit 1"#;

/// How long sandboxd holds back a command's exit while a job has its pipes open.
const EXIT_DELAY: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// This is long enough to spare quick commands the cost, and well inside `EXIT_DELAY`.
const TRIPWIRE_INTERVAL: Duration = Duration::from_secs(2);

/// Wraps a shell command. Both wrappers take its stdin away, since sandboxd leaves that open and a read would hang.
pub fn argv(command: &str) -> Vec<String> {
    let wrapper = if may_start_a_job(command) { WITH_RELAYS } else { WITH_TRIPWIRE };
    ["/bin/sh", "-c", wrapper, "/bin/sh", command].map(String::from).into()
}

/// Returns when a command must be killed.
///
/// A command that ended in time, but whose job holds its pipes, is given the time that sandboxd takes to say so.
pub async fn wait_for_timeout(processes: &Processes, limit: Duration) {
    sleep(limit).await;
    if timeout(PROBE_TIMEOUT, any_command_has_ended(processes)).await == Ok(true) {
        sleep(EXIT_DELAY + PROBE_TIMEOUT).await;
    }
}

/// Awaits `reading`, which lasts as long as sandboxd holds the pipes of `command`, and has them read from then on.
pub async fn keep_pipes_drained<T>(
    processes: &Processes,
    command: &str,
    process_id: i32,
    reading: impl Future<Output = T>,
) -> T {
    if may_start_a_job(command) {
        return reading.await;
    }
    let mut reading = pin!(reading);
    // A spare reader for every slow command would double the load on a node that is already too busy. So one starts
    // only when the shell has gone and its pipes are still open.
    let start_spare_reader = async {
        wait_for_shell_to_end(processes, process_id).await;
        start_script(processes, SPARE_READER).await
    };
    let spare_reader = tokio::select! {
        outcome = &mut reading => return outcome,
        spare_reader = start_spare_reader => spare_reader,
    };
    let outcome = reading.await;
    if let Some(spare_reader) = spare_reader {
        tokio::spawn(hand_over_pipes(processes.clone(), spare_reader));
    }
    outcome
}

/// A false alarm, such as `&` in quotes, costs only the relays.
fn may_start_a_job(command: &str) -> bool {
    command.replace("&&", "").replace(">&", "").replace("<&", "").contains('&')
}

async fn start_script(processes: &Processes, script: &str) -> Option<Process> {
    let argv = ["/bin/sh", "-c", script].map(String::from).into();
    processes.start(argv, Variables::new()).await.unwrap_or_else(|status| {
        tracing::warn!(code = ?status.code(), "sandboxd did not start a helper for background jobs");
        None
    })
}

async fn any_command_has_ended(processes: &Processes) -> bool {
    match start_script(processes, ANY_ENDED).await {
        Some(probe) => matches!(probe.wait().await, Ok(Some(0))),
        None => false,
    }
}

/// Tries the tripwire of `WITH_TRIPWIRE` until a write to it fails.
async fn wait_for_shell_to_end(processes: &Processes, process_id: i32) {
    loop {
        sleep(TRIPWIRE_INTERVAL).await;
        if processes.write_stdin(process_id, Bytes::from_static(b"\n")).await.is_err() {
            return;
        }
    }
}

async fn hand_over_pipes(processes: Processes, spare_reader: Process) {
    if processes.close_stdin(spare_reader.id).await.is_ok() {
        // Dropping the process early would kill its readers. An error means that the sandbox has gone, and they too.
        let _ = spare_reader.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_ampersand_needs_relays() {
        assert!(may_start_a_job("server & sleep 1"));
        assert!(may_start_a_job("a && b &"));
        assert!(!may_start_a_job("make 2>&1 && ls"));
    }
}
