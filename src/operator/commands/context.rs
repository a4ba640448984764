//! What every command is given.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::scope::{self, Scope};
use crate::operator::install::live_settings::{self, GivenKey};
use crate::operator::settings::{
    Flags, Settings, Sources, StoreSettings, check_tool_files, read_mcp_servers, read_store_settings,
};
use crate::operator::target::Target;
use crate::operator::ui::Printer;
use crate::shared::mcp_servers::McpServers;
use crate::shared::text::causes;

pub struct Context {
    pub printer: Printer,
    pub env_file: Option<PathBuf>,
    pub flags: Flags,
    pub scope: Scope,
    /// How many times `-v` was given.
    pub verbosity: u8,
}

impl Context {
    /// Reads the settings. A command that needs none works even beside a broken `.env`.
    pub fn settings(&self) -> Result<Settings> {
        self.settings_from(&self.sources()?)
    }

    /// Finds the install. A command that takes it as it is also hears which settings are not in effect there.
    pub async fn target(&self) -> Result<Target> {
        let sources = self.sources()?;
        let target = self.locate(&sources).await?;
        self.warn_of_differences(&target, &sources).await;
        Ok(target)
    }

    pub async fn locate(&self, sources: &Sources) -> Result<Target> {
        Target::locate(self.settings_from(sources)?, &self.printer).await
    }

    pub async fn warn_of_differences(&self, target: &Target, sources: &Sources) {
        if !self.scope.uses_live_install() {
            return;
        }
        let left_to_setup = scope::install_keys().filter(|key| !self.scope.honours(key));
        let given = left_to_setup.filter_map(|key| Some(GivenKey { key, origin: sources.origin(key)? }));
        live_settings::warn_of_differences(target, &given.collect_vec(), &self.printer).await;
    }

    pub fn settings_from(&self, sources: &Sources) -> Result<Settings> {
        check_tool_files()?;
        Ok(Settings::read(sources, |warning| self.printer.warn(warning))?)
    }

    pub fn mcp_servers(&self) -> Result<McpServers> {
        let sources = Sources::load_for_toml(self.env_file.as_deref(), &self.flags)?;
        Ok(read_mcp_servers(&sources)?)
    }

    /// A command that needs only the store works even beside a settings file that cannot be read.
    pub fn store_settings(&self) -> Result<Option<StoreSettings>> {
        let sources = Sources::load_without_toml(self.env_file.as_deref(), &self.flags).unwrap_or_else(|error| {
            self.printer.warn(format!("if the settings name a STORE, it is not used: {}", causes(&error)));
            Sources::without_file(&self.flags)
        });
        Ok(read_store_settings(&sources)?)
    }

    pub fn sources(&self) -> Result<Sources> {
        Ok(Sources::load(self.env_file.as_deref(), &self.flags)?)
    }
}
