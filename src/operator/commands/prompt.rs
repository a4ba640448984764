//! Puts the prompt of `bh drive` together from its argument and stdin.

use std::ffi::OsStr;
use std::io::IsTerminal;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::timeout;

use crate::operator::ui::{Failure, Printer};
use crate::shared::input;

const MAX_PROMPT_BYTES: usize = 4 << 20;
/// A pipe that `bh` has only inherited, as from ssh or a CI runner, may stay open and silent for ever.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether an argument starts like an option, but cannot be one. A prompt that starts with a list does.
pub fn only_looks_like_an_option(argument: &OsStr) -> bool {
    let argument = argument.to_string_lossy();
    let name = argument.split('=').next().unwrap_or_default();
    name.starts_with('-') && name.contains(char::is_whitespace)
}

pub async fn read(argument: Option<&str>, printer: &Printer) -> Result<String> {
    let is_piped = !std::io::stdin().is_terminal();
    let prompt = match argument {
        Some("-") => read_whole_prompt().await?,
        None if is_piped => read_whole_prompt().await?,
        Some(prompt) if is_piped => with_input(prompt, tokio::io::stdin(), |warning| printer.warn(warning)).await?,
        Some(prompt) => prompt.to_owned(),
        None => String::new(),
    };
    check(&prompt)?;
    Ok(prompt)
}

pub fn check(prompt: &str) -> Result<(), Failure> {
    if prompt.trim().is_empty() || prompt.len() > MAX_PROMPT_BYTES {
        return Err(unusable());
    }
    Ok(())
}

async fn read_whole_prompt() -> Result<String> {
    input::decode_document(&read_input(tokio::io::stdin()).await?).with_context(unreadable)
}

/// Appends what is piped in. That is often a log, so a byte that is not UTF-8 is no reason to refuse it.
async fn with_input(prompt: &str, input: impl AsyncRead + Unpin, mut warn: impl FnMut(String)) -> Result<String> {
    let mut input = BufReader::new(input);
    let Ok(first_read) = timeout(FIRST_BYTE_TIMEOUT, input.fill_buf()).await else {
        warn(format!(
            "stdin gave nothing for {FIRST_BYTE_TIMEOUT:?}, so it is not added to the prompt\n\
             give it </dev/null to skip this wait, or save a slow command's output to a file first"
        ));
        return Ok(prompt.to_owned());
    };
    // `nohup` gives a command a stdin that cannot be read.
    if first_read.is_err() {
        return Ok(prompt.to_owned());
    }
    let mut reading = pin!(read_input(input));
    let bytes = match timeout(FIRST_BYTE_TIMEOUT, &mut reading).await {
        Ok(bytes) => bytes?,
        Err(_) => {
            warn("waiting for stdin to end, since all of it is added to the prompt".to_owned());
            reading.await?
        }
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match text.trim_end() {
        "" => Ok(prompt.to_owned()),
        text => Ok(format!("{prompt}\n\n{text}")),
    }
}

async fn read_input(input: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_PROMPT_BYTES as u64 + 1).read_to_end(&mut bytes).await.with_context(unreadable)?;
    // The cut may have split a character, so the length is judged first.
    if bytes.len() > MAX_PROMPT_BYTES {
        bail!(unusable());
    }
    Ok(bytes)
}

fn unreadable() -> Failure {
    Failure::usage("read the prompt from stdin")
}

fn unusable() -> Failure {
    Failure::usage("the prompt is empty or over 4 MiB").hint("bh drive \"PROMPT\"")
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn piped_input_follows_the_prompt() {
        let join = async |input: &[u8]| with_input("Why?", input, |warning| panic!("{warning}")).await.unwrap();
        assert_eq!(join(b"a\xff\nb\n").await, "Why?\n\na\u{fffd}\nb");
        assert_eq!(join(b"\xff\xfeo\0k\0").await, "Why?\n\nok");
        assert_eq!(join(b"").await, "Why?");
    }

    #[tokio::test(start_paused = true)]
    async fn a_pipe_that_stays_silent_is_given_up_with_a_warning() {
        let (_writer, silent) = tokio::io::duplex(1);
        let mut warning = String::new();
        assert_eq!(with_input("Why?", silent, |text| warning = text).await.unwrap(), "Why?");
        assert!(warning.starts_with("stdin gave nothing for 5s"), "{warning}");
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_a_pipe_that_stays_open_is_announced() {
        let (mut writer, open) = tokio::io::duplex(1);
        writer.write_all(b"x").await.unwrap();
        let mut writer = Some(writer);
        let close_when_warned = |_| drop(writer.take());
        assert_eq!(with_input("Why?", open, close_when_warned).await.unwrap(), "Why?\n\nx");
    }

    #[test]
    fn a_mistyped_option_is_not_taken_for_a_prompt() {
        let arguments = ["- fix it", "--force is ignored; why?", "--sesion", "--workspace=my project", "fix it"];
        let prompts = arguments.map(|argument| only_looks_like_an_option(argument.as_ref()));
        assert_eq!(prompts, [true, true, false, false, false]);
    }
}
