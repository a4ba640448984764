//! The operator's side of one turn of the agent.

mod answer_schema;
mod codex_rollout;
mod hints;
mod past;
mod report;
mod run;
#[cfg(test)]
mod tests;
mod transcript;
mod view;

pub use answer_schema::AnswerSchema;
pub use past::PastTurn;
pub use report::{Ending, LimitReached, Stop, TurnReport};
pub use run::{new_conversation, run};
pub use transcript::TurnEvent;
pub use view::TurnView;
