//! Tells the model which of the operator's limits a command seems to have met.

use std::time::Duration;

use crate::pod::sandbox::CapturedOutput;
use crate::pod::tools::errors::workspace_is_full;
use crate::shared::config::Limits;
use crate::shared::link::jobs::CommandEnd;

const NO_SPACE: &str = "No space left on device";
/// How make, Go, bash and gcc report a killed process. dash prints a bare `Killed`.
const KILL_REPORTS: [&str; 4] = ["] Killed", "signal: killed", " Killed   ", "Killed signal terminated"];

/// A pipeline or a later command can hide a failure's exit code, so the output is read for signs too.
pub fn command_note(end: CommandEnd, output: &CapturedOutput, timeout: Duration, limits: &Limits) -> Option<String> {
    let any_line = |is_sign: fn(&str) -> bool| output.stdout.lines().chain(output.stderr.lines()).any(is_sign);
    let note = if end == CommandEnd::TimedOut {
        format!(
            "Timed out after {} s. The command and its process group were killed; the output is what it printed \
             until then. The longest timeout is {} s.",
            timeout.as_secs(),
            limits.command_seconds
        )
    } else if output.stderr.lines().any(|line| line.contains(NO_SPACE)) {
        failed_write(limits)
    } else if end == CommandEnd::SIGKILL {
        format!("Killed by SIGKILL. Unless the command sent that itself, {}", out_of_memory(limits))
    } else if any_line(reports_a_failed_write) {
        failed_write(limits)
    } else if any_line(reports_a_kill) {
        format!("The output tells of a killed process. Unless a command killed it, {}", out_of_memory(limits))
    } else {
        return None;
    };
    Some(note)
}

fn failed_write(limits: &Limits) -> String {
    format!("The output tells of a failed write. The likely cause: {}", workspace_is_full(limits))
}

fn out_of_memory(limits: &Limits) -> String {
    format!("it ran out of memory: the operator allows {}, files included.", limits.memory)
}

fn reports_a_failed_write(line: &str) -> bool {
    // dash's builtins have the same words for every failed write.
    line.contains(NO_SPACE) || line.ends_with("echo: I/O error") || line.ends_with("printf: I/O error")
}

fn reports_a_kill(line: &str) -> bool {
    line == "Killed" || KILL_REPORTS.iter().any(|report| line.contains(report))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::config::BrainConfig;

    fn note(end: CommandEnd, line: &str) -> Option<String> {
        let mut output = CapturedOutput::new(1000);
        output.stdout.push(format!("before\n{line}\nafter\n").as_bytes());
        command_note(end, &output, Duration::ZERO, &BrainConfig::example().limits)
    }

    #[test]
    fn a_limit_is_named_even_when_the_exit_code_hides_it() {
        let success = CommandEnd::Exited(0);
        for line in ["cp: error writing 'a': No space left on device", "sh: 1: echo: echo: I/O error"] {
            assert!(note(success, line).unwrap().contains("is full: the operator allows 16Mi"), "{line}");
        }
        for line in ["Killed", "make: *** [Makefile:2: all] Killed", "bash: line 1: 7 Killed                  hog"] {
            assert!(note(success, line).unwrap().contains("out of memory: the operator allows 256Mi"), "{line}");
        }
        assert_eq!(note(success, "Killed by a falling piano"), None);
    }

    #[test]
    fn a_killed_command_is_told_of_the_memory_limit() {
        assert!(note(CommandEnd::SIGKILL, "").unwrap().contains("out of memory: the operator allows 256Mi"));
    }
}
