//! What every command is given.

use std::path::PathBuf;

use anyhow::Result;

use crate::operator::settings::{Flags, Settings, Sources};
use crate::operator::target::Target;
use crate::operator::ui::Printer;

pub struct Context {
    pub printer: Printer,
    pub env_file: Option<PathBuf>,
    pub flags: Flags,
    /// How many times `-v` was given.
    pub verbosity: u8,
}

impl Context {
    /// Reads the settings. A command that needs none works even beside a broken `.env`.
    pub fn settings(&self) -> Result<Settings> {
        let sources = Sources::load(self.env_file.as_deref(), &self.flags)?;
        Ok(Settings::read(&sources, |warning| self.printer.warn(warning))?)
    }

    pub async fn target(&self) -> Result<Target> {
        Target::locate(self.settings()?, &self.printer).await
    }
}
