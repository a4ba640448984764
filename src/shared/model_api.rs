//! The APIs by which a model can be called, and the paths that name them.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    Messages,
    Responses,
    ChatCompletions,
    Invoke,
    InvokeWithResponseStream,
    Converse,
    ConverseStream,
}

/// What a request's path asks for.
#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    pub api: Api,
    /// Only Bedrock's own APIs name the model in the path.
    pub model: Option<String>,
}

impl Api {
    pub const ALL: [Self; 7] = [
        Self::Messages,
        Self::Responses,
        Self::ChatCompletions,
        Self::Invoke,
        Self::InvokeWithResponseStream,
        Self::Converse,
        Self::ConverseStream,
    ];

    pub fn end_of_path(self) -> &'static str {
        match self {
            Self::Messages => "messages",
            Self::Responses => "responses",
            Self::ChatCompletions => "chat/completions",
            Self::Invoke => "invoke",
            Self::InvokeWithResponseStream => "invoke-with-response-stream",
            Self::Converse => "converse",
            Self::ConverseStream => "converse-stream",
        }
    }

    pub fn is_bedrocks(self) -> bool {
        !matches!(self, Self::Messages | Self::Responses | Self::ChatCompletions)
    }

    /// The path at which an agent calls this API. `model` is spelt as it is in a URL.
    pub fn path(self, model: &str) -> String {
        let end = self.end_of_path();
        if self.is_bedrocks() { format!("/model/{model}/{end}") } else { format!("/v1/{end}") }
    }

    /// The path with `MODEL` in place of a model's name.
    pub fn path_pattern(self) -> String {
        self.path("MODEL")
    }
}

impl Route {
    pub fn of(path: &str) -> Option<Self> {
        let ending_in = |end| Api::ALL.into_iter().find(|api| api.end_of_path() == end);
        if let Some(end) = path.strip_prefix("/v1/") {
            let api = ending_in(end).filter(|api| !api.is_bedrocks())?;
            return Some(Self { api, model: None });
        }
        // Some clients leave the slash in an ARN as it is.
        let (model, end) = path.strip_prefix("/model/")?.rsplit_once('/')?;
        let api = ending_in(end).filter(|api| api.is_bedrocks())?;
        Some(Self { api, model: Some(percent_decode_str(model).decode_utf8_lossy().into_owned()) })
    }
}
