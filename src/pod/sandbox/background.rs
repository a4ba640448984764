//! Keeps background jobs alive. sandboxd closes a command's pipes 5 s after it ends, and a job that still holds them
//! would die at its next write, so something else in the sandbox has to go on reading.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};
use tonic::Streaming;

use super::process::{Event, Processes, StartResponse};

/// For a command that visibly starts a job. They are in place before it runs, but cost seven processes.
const WITH_RELAYS: &str = r#"exec </dev/null
pipes=$(mktemp -d 2>/dev/null) && mkfifo "$pipes/1" "$pipes/2" 2>/dev/null || exec /bin/sh -c "$1"
{ cat 2>/dev/null; exec cat >/dev/null 2>&1; } <"$pipes/1" &
{ cat >&2 2>/dev/null; exec cat >/dev/null 2>&1; } <"$pipes/2" &
exec >"$pipes/1" 2>"$pipes/2"
rm -r "$pipes"
exec /bin/sh -c "$1""#;

/// For any other command. Its shell keeps sandboxd's stdin pipe on a descriptor that programs do not inherit, so a
/// write to that pipe fails once the shell is gone.
const WITH_TRIPWIRE: &str = r#"eval "set --; $1" </dev/null"#;

/// Opens each output pipe of sandboxd, its parent, without reading. When stdin ends, it drains those that sandboxd
/// has closed by then. The others belong to commands that still run. During a redirection, a shell keeps its output
/// on a descriptor from 10 up.
const STAND_BY: &str = r#"exec 3<&0 >/dev/null 2>&1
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

const HELD_FOR: Duration = Duration::from_secs(5);
const PROBE_WITHIN: Duration = Duration::from_secs(2);
/// Long enough to spare quick commands the cost, and well inside sandboxd's 5 s.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// A false alarm, such as `&` in quotes, costs only the relays.
fn may_start_a_job(command: &str) -> bool {
    command.replace("&&", "").replace(">&", "").replace("<&", "").contains('&')
}

/// Either way the command has no stdin: `Start` leaves it open, and a command that read it would wait for ever.
pub fn argv(command: &str) -> Vec<String> {
    let wrapper = if may_start_a_job(command) { WITH_RELAYS } else { WITH_TRIPWIRE };
    ["/bin/sh", "-c", wrapper, "/bin/sh", command].map(String::from).into()
}

async fn shell(processes: &Processes, script: &str) -> Option<Streaming<StartResponse>> {
    processes.start(["/bin/sh", "-c", script].map(String::from).into()).await.ok()
}

/// Returns when a command must be killed. One that ended in time, but whose job holds its pipes, gets sandboxd's 5 s.
pub async fn time_is_up(processes: &Processes, limit: Duration) {
    sleep(limit).await;
    let has_ended = async {
        let mut events = shell(processes, ANY_ENDED).await?;
        loop {
            if let Event::Exited(code) = events.message().await.ok()??.event? {
                return Some(code.value == 0);
            }
        }
    };
    if timeout(PROBE_WITHIN, has_ended).await == Ok(Some(true)) {
        sleep(HELD_FOR + PROBE_WITHIN).await;
    }
}

/// A spare reader, for a job that a script or program starts.
struct Standby {
    processes: Processes,
    id: i32,
    events: Streaming<StartResponse>,
}

impl Standby {
    async fn start(processes: &Processes) -> Option<Self> {
        let mut events = shell(processes, STAND_BY).await?;
        let Event::Started(id) = events.message().await.ok()??.event? else { return None };
        Some(Self { processes: processes.clone(), id: id.value, events })
    }

    async fn take_over(mut self) {
        if self.processes.write_stdin(self.id, None).await.is_ok() {
            // Dropping the stream early would kill the readers.
            while let Ok(Some(_)) = self.events.message().await {}
        }
    }
}

/// Awaits `reading`, which lasts as long as sandboxd holds the pipes of `command`, and has them read from then on.
pub async fn outlasting<T>(processes: &Processes, command: &str, id: i32, reading: impl Future<Output = T>) -> T {
    if may_start_a_job(command) {
        return reading.await;
    }
    let mut reading = std::pin::pin!(reading);
    let standby = async {
        // Starting a process for every slow command would double the load on a node that is already too busy.
        loop {
            sleep(LOOK_EVERY).await;
            if processes.write_stdin(id, Some(Bytes::from_static(b"\n"))).await.is_err() {
                return Standby::start(processes).await;
            }
        }
    };
    let standby = tokio::select! {
        outcome = &mut reading => return outcome,
        standby = standby => standby,
    };
    let outcome = reading.await;
    if let Some(standby) = standby {
        tokio::spawn(standby.take_over());
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_ampersand_needs_relays() {
        assert!(may_start_a_job("server & sleep 1") && may_start_a_job("a && b &"));
        assert!(!may_start_a_job("make 2>&1 && ls"));
    }
}
