//! Gives a command an environment of the operator's making. sandboxd can only add to its own.

use itertools::Itertools;

use super::process::Variables;
use crate::shared::text::shell_quoted;

/// Finds the program while the image's PATH is still set.
const FIND_PROGRAM: &str = r#"program=$(command -v -- "$1") || program=$1"#;

/// Wraps `command` so that it gets `variables` and no other. Its program's name must have no `=`.
pub fn with_only(variables: &Variables, command: Vec<String>) -> Vec<String> {
    let choose_program = if variables.contains_key("PATH") { "program=$1" } else { FIND_PROGRAM };
    let assignments = variables.iter().map(|(name, value)| shell_quoted(&format!("{name}={value}"))).join(" ");
    let script = format!(r#"{choose_program}; shift; exec env -i -- {assignments} "$program" "$@""#);
    let mut argv = Vec::from(["/bin/sh", "-c", &script, "sh"].map(String::from));
    argv.extend(command);
    argv
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Output};

    use super::*;

    fn run(variables: &[(&str, &str)], command: &[&str], image_path: &str) -> Output {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let argv = with_only(&variables, command.iter().map(|word| word.to_string()).collect());
        let mut wrapper = Command::new(&argv[0]);
        wrapper.args(&argv[1..]).env("OF_THE_IMAGE", "1").env("PATH", format!("{image_path}:/usr/bin:/bin"));
        wrapper.output().unwrap()
    }

    #[test]
    fn the_command_gets_its_variables_as_they_are_and_no_other() {
        let output = run(&[("A", "it's $HOME\n`id`"), ("B", "")], &["env"], "/nowhere");
        assert_eq!(String::from_utf8_lossy(&output.stdout), "A=it's $HOME\n`id`\nB=\n");
    }

    #[test]
    fn the_program_is_found_by_the_images_path_unless_another_is_given() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/bin/sh", folder.path().join("only-here")).unwrap();
        let image_path = folder.path().to_str().unwrap();
        let command = ["only-here", "-c", "exit 7"];
        assert_eq!(run(&[("A", "1")], &command, image_path).status.code(), Some(7));
        assert_eq!(run(&[("PATH", "/bin")], &command, image_path).status.code(), Some(127));
        assert_eq!(run(&[("A", "1")], &command, "/nowhere").status.code(), Some(127));
    }
}
